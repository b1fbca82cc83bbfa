from pathlib import Path
from typing import Annotated

import spacy
import typer

from ..compat.extras import check_torch
from ..compat.spacy_cli import import_code
from ..errors import ListenersError
from .common import Code, GpuId, Timeout, overrides_of, say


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
    gpu_id: GpuId = -1,
    timeout: Timeout = 60,
    code: Code = None,
) -> None:
    """Train data-parallel under torchrun, or in one process, with checkpoints to resume from."""
    check_torch()
    from spacy.training.initialize import init_nlp

    from ..training.loop import Trainer
    from ..training.ranks import join_ranks
    from ..training.saving import FILENAME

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
    if output:
        output.mkdir(parents=True, exist_ok=True)

    with join_ranks(gpu_id, timeout) as ranks:
        nlp = init_nlp(spacy.util.load_config(config, overrides_of(context)), use_gpu=ranks.gpu_id)
        trainer = Trainer(nlp, ranks, output)
        if checkpoint:
            trainer.resume(checkpoint)
        if ranks.rank == 0:
            say("info", f"Processes: {ranks.size}. Starting at step {trainer.progress.step:,}")
        trainer.train()
    if ranks.rank == 0 and output:
        say("good", f"Wrote {output / 'model-last'} and {output / 'model-best'}")
