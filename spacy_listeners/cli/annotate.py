import json
from pathlib import Path
from typing import Annotated

import typer

from ..compat.spacy_cli import import_code
from ..errors import ListenersError, check_int
from .common import Code, Pipeline, load, overrides_of, say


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
) -> None:
    """Annotate a large corpus on Ray, into .spacy shards. Run it again to resume."""
    from tqdm import tqdm

    from ..annotate import cluster, shards
    from ..annotate.job import REJECTS, Job, digest
    from ..annotate.shard_worker import ShardWorker
    from ..data.corpus import find_files
    from ..files import find_pipeline

    check_int("--shard-size", shard_size, 1, 1_000_000)
    if workers is not None:
        check_int("--workers", workers, 1, 100_000)
    cluster.import_ray(address)
    source, output, folder = source.absolute(), output.absolute(), find_pipeline(pipeline)
    for taken in (source, folder):
        if output.resolve().is_relative_to(taken.resolve()):
            raise ListenersError(f"{output} lies within {taken}. Name a folder outside it.")
    root = source if source.is_dir() else source.parent
    files = find_files(source, shards.SUFFIXES)
    progress = tqdm(files, unit=" files", disable=None, leave=False)
    plan = [shard for file in progress for shard in shards.cut(file, shard_size)]
    if not (total := sum(shard.size for shard in plan)):
        raise ListenersError(f"{source} holds no documents. Check the path.")
    import_code(code)
    load(pipeline, context)("A broken pipeline fails here, and not once for each document.")

    job, overrides = Job(output), overrides_of(context)
    job.open(
        {
            "input": digest(files, root),
            "pipeline": digest(sorted(filter(Path.is_file, folder.rglob("*"))), folder),
            "settings": {
                "overrides": overrides,
                "code": code and digest([code], code.parent),
                "shard_size": shard_size,
            },
        }
    )
    pending = [(i, shard) for i, shard in enumerate(plan) if not job.is_done(i)]
    if len(pending) < len(plan):
        say("info", f"{len(plan) - len(pending):,} of {len(plan):,} shards are done already")
    if pending:
        arguments = {
            "pipeline": str(Path(pipeline).absolute()) if Path(pipeline).exists() else pipeline,
            "root": str(root),
            "output": str(output),
            "config": overrides,
            "code": code and str(code.absolute()),
        }
        tasks = list(map(json.dumps, pending))
        done = total - sum(shard.size for _, shard in pending)
        with (
            cluster.connect(address) as ray,
            tqdm(total=total, initial=done, unit=" documents", disable=None, leave=False) as bar,
        ):
            for size in cluster.map_tasks(ray, ShardWorker, arguments, tasks, workers):
                bar.update(size)

    n_rejects = job.close(len(plan))
    if n_rejects == total:
        raise ListenersError(f"All {total:,} inputs were rejected. {output / REJECTS} says why.")
    if n_rejects:
        say(
            "warn", f"{n_rejects:,} of {total:,} inputs were rejected. {output / REJECTS} says why."
        )
    say("good", f"Wrote {output}. Documents: {total - n_rejects:,}. Shards: {len(plan):,}.")
