import sys
from pathlib import Path
from typing import Annotated

import typer
from wasabi import msg

from ..compat.spacy_cli import import_code
from ..errors import ListenersError
from .common import Code, Encoding, InputFormat, Target, parse_settings, say


def import_(
    source: Annotated[
        str, typer.Argument(help="Another plugin's pipeline, a Hub id or a Hugging Face folder")
    ],
    target: Target,
    check: Annotated[
        Path | None,
        typer.Option(help="Run old and new on the texts in this file, and compare"),
    ] = None,
    python: Annotated[
        str,
        typer.Option(help="For --check: the Python that has the old plugin", show_default=False),
    ] = sys.executable,
    precision: Annotated[str, typer.Option(help="auto, fp32, bf16, fp16 or int8")] = "auto",
    code: Code = None,
    lang: Annotated[
        str | None,
        typer.Option("--lang", "-l", help="For a Hugging Face model: its language, by default en"),
    ] = None,
    revision: Annotated[
        str | None, typer.Option(help="For a Hub id: a branch, a tag or a commit")
    ] = None,
    tokenizer_settings: Annotated[
        str | None,
        typer.Option(help="For a Hugging Face model: JSON that overrides tokenizer_config.json"),
    ] = None,
    input_format: InputFormat = None,
    encoding: Encoding = None,
) -> None:
    """Convert a fine-tuned Hugging Face model, or a pipeline of spacy-(curated-)transformers."""
    from ..compat.extras import check_torch
    from ..interop.from_hub import is_model
    from ..io.corpus import read_texts
    from ..io.options import ReadOptions

    import_code(code)
    options = ReadOptions(input_format=input_format, encoding=encoding)
    texts = read_texts(check, options) if check else []
    if check or not is_model(source):
        check_torch("--check" if check else "Importing another plugin's pipeline")
    if is_model(source):
        if python != sys.executable:
            raise ListenersError("A Hugging Face model is checked in this Python. Drop --python.")
        settings = parse_settings(tokenizer_settings)
        _import_model(source, target, texts, precision, lang or "en", revision, settings)
    else:
        stated = {
            "--lang": lang,
            "--revision": revision,
            "--tokenizer-settings": tokenizer_settings,
        }
        if option := next(filter(stated.get, stated), None):
            raise ListenersError(f"{source} is no Hugging Face model. Leave out {option}.")
        _import_pipeline(source, target, texts, precision, python, code)
    if precision not in ("auto", "fp32"):
        say("info", "--precision fp32 gives the closest agreement")
    say("good", f"Wrote {target}")


def _import_model(
    source: str,
    target: Path,
    texts: list[str],
    precision: str,
    lang: str,
    revision: str | None,
    settings: dict,
) -> None:
    from ..files import new_folder
    from ..interop.from_hub import import_model

    found = None
    with new_folder(target) as new:
        nlp, report = import_model(source, lang, precision, revision, settings)
        nlp.to_disk(new)
        if texts:
            from ..interop.hub_check import compare_with_source

            found = compare_with_source(nlp, source, texts, settings)
    for line in report:
        print(line)
    if found:
        print(f"Beside {found.library}: {found.n_texts:,} of {len(texts):,} texts fit one window")
        if found.n_labels:
            print(f"Equal labels: {found.n_same:,} of {found.n_labels:,}")
        if found.n_texts:
            print(f"Largest difference: {found.difference:.1e}, at precision {precision}")


def _import_pipeline(
    source: str,
    target: Path,
    texts: list[str],
    precision: str,
    python: str,
    code: Path | None,
) -> None:
    from ..files import find_pipeline, new_folder
    from ..heads.agreement import compare, observe_in
    from ..interop.importer import import_pipeline

    folder = find_pipeline(source)
    with new_folder(target, outside=folder) as new:
        report = import_pipeline(folder, new, precision)
        if texts:
            say("info", f"Running both pipelines on {len(texts):,} texts")
            before = observe_in(python, source, texts, code)
            after = observe_in(sys.executable, str(new), texts, code)
    for line in report:
        print(line)
    if not texts:
        return
    counts = compare(before["heads"], after["heads"])
    rows = [
        (head, attribute, f"{same / total:.2%}", f"{total - same:,} of {total:,}")
        for (head, attribute), (same, total) in counts.items()
    ]
    msg.table(rows, header=("Component", "Sets", "Agreement", "Differ"), divider=True)
    print(f"Speed: {before['seconds'] / after['seconds']:.2f}x, at precision {precision}")
