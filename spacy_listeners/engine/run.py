"""From packs to states: running an encoder's layers, one pack at a time."""

from collections.abc import Iterator, Sequence

from ..encoder.encoder import Encoder
from ..encoder.runtimes.runtime import FROM_IDS, States
from ..pieces.packing import Pack
from .plan import Plan


def run(
    encoder: Encoder, plan: Plan, heights: Sequence[int], *, train: bool
) -> Iterator[tuple[Pack, list[States]]]:
    """Each pack of the plan, with its states at these heights."""
    for pack in plan.packs:
        arguments = pack.ids, pack.lengths, None, FROM_IDS, heights
        if train:
            yield pack, encoder.torch_runtime.run(*arguments, train=True)
        else:
            yield pack, encoder.runtime.run(*arguments)
