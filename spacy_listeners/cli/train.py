import os
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import spacy
import typer

from ..compat.spacy_cli import import_code
from ..errors import ListenersError, check_int
from .common import Code, overrides_of, say


def train(
    context: typer.Context,
    config: Annotated[Path, typer.Argument(help="A config, as for `spacy train`")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The folder for pipelines and the checkpoint"),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the checkpoint in --output, if it has one")
    ] = False,
    gpu_id: Annotated[
        int,
        typer.Option("--gpu-id", "-g", help="The GPU of each node's first rank, or -1 for CPUs"),
    ] = -1,
    timeout: Annotated[int, typer.Option(help="Minutes that a rank waits for the others")] = 60,
    code: Code = None,
) -> None:
    """Train data-parallel under torchrun, or in one process, with checkpoints to resume from."""
    from spacy.training.initialize import init_nlp

    from ..training.loop import Trainer
    from ..training.ranks import join_ranks
    from ..training.saving import FILENAME

    check_int("--timeout", timeout, 1, 10**6)
    if resume and output is None:
        raise ListenersError("--resume needs --output, which holds the checkpoint.")
    checkpoint = output / FILENAME if output and (output / FILENAME).exists() else None
    if checkpoint and not resume:
        raise ListenersError(f"{output} holds a checkpoint. Add --resume, or name another folder.")
    if output and not checkpoint and (output / "model-best").exists():
        raise ListenersError(
            f"{output} holds a pipeline and no checkpoint to resume from. Name another folder."
        )
    import_code(code)
    if gpu_id >= 0:
        gpu_id += int(os.environ.get("LOCAL_RANK", 0))
        spacy.require_gpu(gpu_id)
    if output:
        output.mkdir(parents=True, exist_ok=True)

    with join_ranks(gpu=gpu_id >= 0, timeout=timedelta(minutes=timeout)) as ranks:
        nlp = init_nlp(spacy.util.load_config(config, overrides_of(context)), use_gpu=gpu_id)
        trainer = Trainer(nlp, ranks, output)
        if checkpoint:
            trainer.resume(checkpoint)
        if ranks.rank == 0:
            say("info", f"Processes: {ranks.size}. Starting at step {trainer.progress.step:,}")
        trainer.train()
    if ranks.rank == 0 and output:
        say("good", f"Wrote {output / 'model-last'} and {output / 'model-best'}")
