"""`listeners annotate`: run a pipeline over a corpus, into one file or into a folder of shards."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import ListenersError, check_int
from .common import (
    Code,
    Encoding,
    Force,
    InputFormat,
    Pipeline,
    TextColumn,
    check_new_file,
    overrides_of,
    raising_on_sigterm,
    say,
)

if TYPE_CHECKING:
    from ..commands.annotate.entries import EntryAnnotator
    from ..io.kinds import InputFile
    from ..io.options import ReadOptions
    from ..io.writer import OutputColumns

NOT_WRITTEN = (".json", ".tsv", ".txt", ".xlsx", ".conll", ".htm", ".gz")
"""An output with one of these suffixes is surely not meant to be a folder."""


def annotate(
    context: typer.Context,
    pipeline: Pipeline,
    source: Annotated[Path, typer.Argument(help="A file of texts, or a folder of them")],
    output: Annotated[
        Path,
        typer.Argument(
            help="A .jsonl, .csv, .parquet, .conllu or .html file, or a folder for a job on Ray"
        ),
    ],
    text_column: TextColumn = None,
    input_format: InputFormat = None,
    encoding: Encoding = None,
    format: Annotated[
        str | None,
        typer.Option(help="Of shards: spacy (default), jsonl, csv, parquet, conllu or html"),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(help="A job's processes. By default, one for each core")
    ] = None,
    address: Annotated[
        str | None, typer.Option(help="Join this Ray cluster, and don't start a local one")
    ] = None,
    shard_size: Annotated[int, typer.Option(help="Documents in a shard, at most")] = 1000,
    code: Code = None,
    keep_annotation: Annotated[
        bool,
        typer.Option(
            "--keep-annotation", help="Keep what .spacy input has and the pipeline doesn't set"
        ),
    ] = False,
    gpu: Annotated[
        bool, typer.Option("--gpu", help="Run on a GPU, or in a job one worker on each")
    ] = False,
    force: Force = False,
) -> None:
    """Annotate texts into one file, or into a folder of shards as a job that can be resumed."""
    from ..commands.annotate.job import WRITERS
    from ..io.options import ReadOptions

    check_int("--shard-size", shard_size, 1, 1_000_000)
    if workers is not None:
        check_int("--workers", workers, 1, 100_000)
    if format not in (None, *WRITERS):
        raise ListenersError(f"--format is {format!r}. Write one of: {', '.join(WRITERS)}.")
    loading = {
        "pipeline": str(Path(pipeline).absolute()) if Path(pipeline).exists() else pipeline,
        "config": overrides_of(context),
        "code": code and str(code.absolute()),
        "keep_annotation": keep_annotation,
        "gpu": gpu,
    }
    suffix = "" if output.is_dir() else output.suffix.lower()
    if suffix in NOT_WRITTEN:
        raise ListenersError(
            f"{output} must be a .jsonl, .csv, .parquet, .conllu or .html file, or a folder."
        )
    is_file = suffix[1:] in WRITERS.keys() - {"spacy"}
    if is_file and (address or (workers or 1) > 1 or format not in (None, suffix[1:])):
        raise ListenersError(
            "--workers, --address and --format are for a job in shards. Leave them out, or name a "
            f"folder as the output, with --format {suffix[1:]}."
        )
    chosen = suffix[1:] if is_file else format or "spacy"
    options = ReadOptions(text_column, input_format=input_format, encoding=encoding)
    task = _Task(source.absolute(), output.absolute(), chosen, options, loading)
    if is_file:
        task.write_file(force)
    else:
        task.run_job(shard_size, workers, address)


@dataclass
class _Task:
    """What the user asked for. `loading` holds the arguments of `EntryAnnotator`."""

    source: Path
    output: Path
    format: str
    options: "ReadOptions"
    loading: dict[str, Any]

    @property
    def root(self) -> Path:
        return self.source if self.source.is_dir() else self.source.parent

    def write_file(self, force: bool) -> None:
        from ..commands.annotate.entries import EntryAnnotator
        from ..commands.annotate.job import FORMAT, WRITERS
        from ..commands.annotate.one_file import annotate_to_file, rejects_of

        sources = self._find_input(FORMAT)
        check_new_file(self.output, force)
        check_new_file(rejects_of(self.output), True, self.source)
        annotator = EntryAnnotator(**self.loading)
        columns, writer = self._columns(annotator, sources), WRITERS[self.format]
        counts = annotate_to_file(annotator, self.root, sources, self.output, writer, columns)
        self._report(*counts, rejects_of(self.output))

    def run_job(self, shard_size: int, workers: int | None, address: str | None) -> None:
        from tqdm import tqdm

        from ..commands.annotate import cluster, shards
        from ..commands.annotate.entries import EntryAnnotator
        from ..commands.annotate.job import REJECTS, AnnotationJob, ShardWorker
        from ..compat.cores import n_threads

        cluster.import_ray(address)
        job, loading = AnnotationJob(self.output, self.format), self.loading
        sources = self._find_input(version := job.manifest.version())
        progress = tqdm(sources, unit=" files", disable=None, leave=False)
        plan = [shard for each in progress for shard in shards.cut(each, self.root, shard_size)]
        if not (total := sum(shard.size for shard in plan)):
            raise ListenersError(f"{self.source} holds no documents. Check the path.")
        on_cpu: dict[str, Any] = loading | {"gpu": False}  # The driver only needs the columns.
        columns = self._columns(EntryAnnotator(**on_cpu), sources)
        job.manifest.open(self._identity(sources, shard_size, version))

        n_docs = job.finished_documents(plan)
        pending = job.resume(plan) if n_docs is None else []
        if len(pending) < len(plan):
            say("info", f"{len(plan) - len(pending):,} of {len(plan):,} shards are done already")
        if pending:
            arguments: dict[str, Any] = loading | {"job": job, "root": self.root}
            arguments |= {"sources": sources, "columns": columns}
            arguments["keep_annotation"] |= version == 1  # Version 1 always kept annotation.
            workers = workers or (None if address or loading["gpu"] else n_threads())
            tasks = list(map(json.dumps, pending))
            done = total - sum(shard.size for _, shard in pending)
            with (
                cluster.connect(address, loading["gpu"]) as ray,
                raising_on_sigterm(),  # Ray's start has replaced our handler for SIGTERM.
                tqdm(
                    None, None, total, False, initial=done, unit=" documents", disable=None
                ) as bar,
            ):
                for size in cluster.map_tasks(ray, ShardWorker, arguments, tasks, workers):
                    bar.update(size)
        n_docs = job.close(plan) if n_docs is None else n_docs
        self._report(n_docs, total, self.output / REJECTS, f" Shards: {len(plan):,}.")

    def _find_input(self, version: int) -> "list[InputFile]":
        from ..commands.annotate.shards import find_input
        from ..files import find_pipeline

        for taken in (self.source, find_pipeline(self.loading["pipeline"])):
            if self.output.resolve().is_relative_to(taken.resolve()):
                raise ListenersError(f"{self.output} lies within {taken}. Name a place outside it.")
        return find_input(self.source, self.options, version)

    def _columns(self, annotator: "EntryAnnotator", sources: "list[InputFile]") -> "OutputColumns":
        from ..commands.annotate.columns import find_columns
        from ..commands.annotate.job import WRITERS
        from ..io.results import find_results

        results = find_results(annotator.nlp, annotator.keep_annotation)
        return find_columns(sources if WRITERS[self.format].is_table else [], results)

    def _identity(
        self, sources: "list[InputFile]", shard_size: int, version: int
    ) -> dict[str, Any]:
        """What a job must be resumed with, as its format `version` records it."""
        from ..commands.manifest import digest, digest_all
        from ..files import find_pipeline

        code, options = self.loading["code"], self.options
        settings = {
            "overrides": self.loading["config"],
            "code": code and digest_all(Path(code)),
            "shard_size": shard_size,
        }
        if version > 1:
            settings["keep_annotation"] = self.loading["keep_annotation"]
        if version > 2 or self.format != "spacy" or options.text_column:
            settings |= {"format": self.format, "text_column": options.text_column}
        if version > 3 or options.input_format or options.encoding:
            settings |= {"input_format": options.input_format, "encoding": options.encoding}
        return {
            "input": digest([source.file for source in sources], self.root),
            "pipeline": digest_all(find_pipeline(self.loading["pipeline"])),
            "settings": settings,
        }

    def _report(self, n_docs: int, total: int, rejects: Path, more: str = "") -> None:
        if not n_docs:
            raise ListenersError(f"All {total:,} inputs were rejected. {rejects} says why.")
        if n_docs < total:
            say(
                "warn", f"{total - n_docs:,} of {total:,} inputs were rejected. {rejects} says why."
            )
        say("good", f"Wrote {self.output}. Documents: {n_docs:,}.{more}")
