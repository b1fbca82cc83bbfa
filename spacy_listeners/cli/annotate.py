import json
from pathlib import Path
from typing import Annotated

import typer

from ..compat.spacy_cli import import_code
from ..errors import ListenersError, check_int
from .common import Code, Pipeline, load, overrides_of, raising_on_sigterm, say


def annotate(
    context: typer.Context,
    pipeline: Pipeline,
    source: Annotated[
        Path, typer.Argument(help="A .jsonl, .parquet or .spacy file, or a folder of them")
    ],
    output: Annotated[Path, typer.Argument(help="The folder for the shards, or a job to resume")],
    workers: Annotated[
        int | None, typer.Option(help="Processes. By default, one for each core")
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
        bool, typer.Option("--gpu", help="Run on GPUs, by default one worker on each")
    ] = False,
) -> None:
    """Annotate a large corpus on Ray, into .spacy shards. Run it again to resume."""
    from tqdm import tqdm

    from ..annotate import cluster, shards
    from ..annotate.annotator import PLAIN_TEXT
    from ..annotate.job import REJECTS, Job
    from ..annotate.shard_worker import ShardWorker
    from ..data.manifest import digest, digest_all
    from ..files import find_pipeline

    check_int("--shard-size", shard_size, 1, 1_000_000)
    if workers is not None:
        check_int("--workers", workers, 1, 100_000)
    cluster.import_ray(address)
    source, output, folder = source.absolute(), output.absolute(), find_pipeline(pipeline)
    for taken in (source, folder):
        if output.resolve().is_relative_to(taken.resolve()):
            raise ListenersError(f"{output} lies within {taken}. Name a folder outside it.")
    job, overrides = Job(output), overrides_of(context)
    root, version = source if source.is_dir() else source.parent, job.manifest.version()
    files = shards.find_sources(source, version)
    progress = tqdm(files, unit=" files", disable=None, leave=False)
    plan = [shard for file in progress for shard in shards.cut(file, root, shard_size)]
    if not (total := sum(shard.size for shard in plan)):
        raise ListenersError(f"{source} holds no documents. Check the path.")
    import_code(code)
    load(pipeline, context)(PLAIN_TEXT)

    settings = {
        "overrides": overrides,
        "code": code and digest_all(code),
        "shard_size": shard_size,
    }
    if version > 1:
        settings["keep_annotation"] = keep_annotation
    job.manifest.open(
        {"input": digest(files, root), "pipeline": digest_all(folder), "settings": settings}
    )

    n_docs = job.finished_documents(plan)
    pending = job.resume(plan) if n_docs is None else []
    if len(pending) < len(plan):
        say("info", f"{len(plan) - len(pending):,} of {len(plan):,} shards are done already")
    if pending:
        arguments = {
            "pipeline": str(Path(pipeline).absolute()) if Path(pipeline).exists() else pipeline,
            "root": str(root),
            "output": str(output),
            "keep_annotation": keep_annotation or version == 1,  # As its first shards did.
            "config": overrides,
            "code": code and str(code.absolute()),
            "gpu": gpu,
        }
        tasks = list(map(json.dumps, pending))
        done = total - sum(shard.size for _, shard in pending)
        with (
            cluster.connect(address, gpu) as ray,
            raising_on_sigterm(),  # Ray has put in a handler of its own.
            tqdm(total=total, initial=done, unit=" documents", disable=None, leave=False) as bar,
        ):
            for size in cluster.map_tasks(ray, ShardWorker, arguments, tasks, workers):
                bar.update(size)
    if n_docs is None:
        n_docs = job.close(plan)

    why = f"{output / REJECTS} says why."
    if not n_docs:
        raise ListenersError(f"All {total:,} inputs were rejected. {why}")
    if n_docs < total:
        say("warn", f"{total - n_docs:,} of {total:,} inputs were rejected. {why}")
    say("good", f"Wrote {output}. Documents: {n_docs:,}. Shards: {len(plan):,}.")
