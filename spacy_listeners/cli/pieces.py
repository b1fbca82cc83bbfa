from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from wasabi import msg

from ..errors import ListenersError, check_int
from .common import Encoding, InputFormat, TextColumn, parse_settings, say

if TYPE_CHECKING:
    from ..commands.pieces import PieceCounts
    from ..encoder.pieces.windows import Windower

PERCENTILES = (50, 90, 95, 99, 100)


def pieces(
    checkpoint: Annotated[str, typer.Argument(help="A Hugging Face Hub id or a folder")],
    corpus: Annotated[
        Path | None, typer.Argument(help="A file of texts, or a folder of them")
    ] = None,
    text: Annotated[
        str | None, typer.Option(help="Show this text's tokens, pieces and windows instead")
    ] = None,
    lang: Annotated[str, typer.Option("--lang", "-l", help="For tokenizing raw text")] = "en",
    window: Annotated[int | None, typer.Option(help="The window size, for --text")] = None,
    tokenizer_settings: Annotated[
        str | None, typer.Option(help="The encoder's setting of that name, as a JSON object")
    ] = None,
    text_column: TextColumn = None,
    input_format: InputFormat = None,
    encoding: Encoding = None,
) -> None:
    """Report what a checkpoint's tokenizer does to a corpus."""
    from tqdm import tqdm

    from ..commands.pieces import count_pieces
    from ..encoder.checkpoint import Checkpoint
    from ..encoder.pieces.loading import read_splitter
    from ..encoder.pieces.windows import Windower
    from ..engine.settings import MAX_WINDOW
    from ..io.corpus import read_corpus
    from ..io.options import ReadOptions
    from ..io.text import check_text

    if (corpus is None) == (text is None):
        raise ListenersError("Name either a corpus or a --text.")
    if window is not None:
        check_int("--window", window, 3, MAX_WINDOW)
    files = Checkpoint(checkpoint)
    *_, limit = files.read_outline()
    splitter = read_splitter(files, parse_settings(tokenizer_settings))
    if text is not None:
        _show_text(Windower.create(splitter, window, None, limit), lang, check_text(text))
    elif corpus is not None:
        options = ReadOptions(text_column, input_format=input_format, encoding=encoding)
        documents = tqdm(read_corpus(corpus, options), unit=" documents", disable=None, leave=False)
        _show_counts(count_pieces(documents, splitter, lang), limit)


def _show_text(windower: "Windower", lang: str, text: str) -> None:
    from ..encoder.pieces.windows import even_spans
    from ..engine.plan import tokens_of
    from ..words.factory import blank

    doc = blank(lang).tokenizer(text)
    split = windower.splitter(text, tokens_of(doc).ends)
    spans = list(even_spans(len(split.ids), windower.size, windower.overlap))
    rows = []
    for token in doc:
        low, high = split.tokens.searchsorted([token.i, token.i + 1])
        windows = [
            str(n) if low < last and first < high else f"({n})"
            for n, (start, stop, first, last) in enumerate(spans, 1)
            if low < high and low < stop and start < high
        ]
        spelled = " ".join(map(windower.splitter.spell, split.ids[low:high]))
        rows.append((token.i, _quoted(token.text), _visible(spelled) or "-", " ".join(windows)))
    msg.table(rows, header=("", "Token", "Pieces", "Windows"), divider=True, max_col=1000)
    print(f"Tokens: {len(doc):,}. Pieces: {len(split.ids):,}. Windows: {len(spans):,}.")
    if len(spans) > 1:
        print("In a window in brackets, the token is only context for others.")


def _show_counts(counted: "PieceCounts", limit: int) -> None:
    from ..commands.pieces import percentile

    tokens, documents = counted.per_token, counted.per_document
    n_tokens, n_pieces = tokens.total(), _sum(documents)
    if not n_pieces:
        raise ListenersError("The corpus gives no pieces. Check that its documents have text.")
    print(f"{documents.total():,} documents, {n_tokens:,} tokens, {n_pieces:,} pieces")
    named = {"Pieces per token": tokens, "Pieces per document": documents}
    rows = [
        (name, f"{_sum(c) / c.total():.2f}", *(f"{percentile(c, p):,}" for p in PERCENTILES))
        for name, c in named.items()
    ]
    msg.table(rows, header=("", "Mean", *(f"{p}%" for p in PERCENTILES[:-1]), "Most"), divider=True)
    for name, counts in named.items():
        _histogram(name, counts)

    for name, count, examples in (
        ("Unknown tokens", counted.n_unknown, counted.unknown),
        ("Dropped tokens, which have no piece", tokens[0], counted.dropped),
    ):
        such_as = f", such as {' '.join(map(_quoted, examples))}" if examples else ""
        print(f"{name}: {count:,} ({count / n_tokens:.2%}){such_as}")
    if counted.worst:
        worst = [(f"{n:,}", _quoted(token)) for token, n in counted.worst.items()]
        msg.table(worst, header=("Pieces", "Tokens that split worst"), divider=True, max_col=1000)

    best = counted.best_window(limit)
    costs = {
        n: counted.window_cost(n) for n in sorted({64, 128, 256, 384, 512, best}) if n <= limit
    }
    table = [(n, f"{whole:.1%}", f"{run / n_pieces:.2f}") for n, (whole, run) in costs.items()]
    msg.table(table, header=("Window", "Whole documents", "Work per piece"), divider=True)
    say("good", f"Choose window = {best}. Longer documents get several windows, and lose nothing.")


def _histogram(title: str, counts: Counter[int]) -> None:
    """Print a bar chart of the counts, in bins that double: 0, 1, 2, 3-4, 5-8 and so on."""
    bins: Counter[int] = Counter()
    for value, count in counts.items():
        bins[(value - 1).bit_length() + 1 if value else 0] += count
    print(title)
    for i in range(min(bins), max(bins) + 1):
        low, high = 2**i // 4 + 1, 2**i // 2
        label = f"{low:,}-{high:,}" if low < high else str(high)
        bar = "█" * -(-40 * bins[i] // max(bins.values()))
        print(f"{label:>15} {bins[i]:>12,} {bar}".rstrip())
    print()


def _sum(counts: Counter[int]) -> int:
    return sum(value * count for value, count in counts.items())


def _visible(text: str) -> str:
    """The text with its control characters escaped, so that they don't act on the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _quoted(token: str) -> str:
    return f'"{_visible(token[:60])}"' + ("..." if len(token) > 60 else "")
