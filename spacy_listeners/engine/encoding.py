"""From documents to output: split, window, pack, encode, and gather the rows."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence

import numpy
import torch
from spacy.attrs import IDX, LENGTH
from spacy.tokens import Doc
from thinc.api import Ops, torch2xp, xp2torch
from thinc.types import Floats3d
from torch import Tensor

from ..layers.shim import EncoderShim
from ..pieces.packing import Window, pack
from ..pieces.splitter import Ints
from ..pieces.windows import Tokens, Windower
from .output import Output, View

Gradients = Mapping[tuple[View, int], Floats3d]
"""By view and by the document's place in the batch. What is missing is zero."""


def predict(
    shim: EncoderShim, ops: Ops, docs: Sequence[Doc], view: View, reader: Hashable
) -> list[Output]:
    """Take what waits for this reader. Compute the rest, for the readers of all equal encoders."""
    store = shim.store
    found = {doc: store.take(doc, reader) for doc in dict.fromkeys(docs)}
    outputs = {doc: output for doc, output in found.items() if output is not None}
    if missing := [doc for doc in found if doc not in outputs]:
        others = {other: v for other, v in store.readers().items() if other is not reader}
        views, _ = encode(shim, ops, missing, {view, *others.values()}, train=False)
        outputs.update(zip(missing, views[view], strict=True))
        store.put(
            {
                doc: {other: views[v][i] for other, v in others.items()}
                for i, doc in enumerate(missing)
            }
        )
    return [outputs[doc] for doc in docs]


def encode(
    shim: EncoderShim, ops: Ops, docs: Sequence[Doc], views: Collection[View], *, train: bool
) -> tuple[dict[View, list[Output]], Callable[[Gradients], None]]:
    """Each view of each document, and a callback that adds to the weights' gradients."""
    loaded = shim.loaded
    windows, lengths = _cut(loaded.windower, docs)

    def on_device(array: Ints) -> Tensor:
        return torch.from_numpy(array).to(shim.device)

    def joined(arrays: list[Ints]) -> Tensor:
        return on_device(numpy.concatenate([numpy.zeros(0, numpy.int64), *arrays]))

    counts = joined(lengths)
    token_of_row = torch.repeat_interleave(counts)
    n_windows = joined([window.rows for window in windows]).bincount()
    config = loaded.encoder.config
    totals = {
        view: torch.zeros(
            config.n_layers + 1 if view.all_layers else 1,
            len(token_of_row if view.pieces else counts),
            config.width,
            device=shim.device,
        )
        for view in sorted(views)
    }
    all_layers = any(view.all_layers for view in views)
    with torch.set_grad_enabled(train):
        for packed in pack(windows, shim.settings.piece_budget):
            hidden = loaded.encoder(
                on_device(packed.ids), packed.lengths, all_layers=all_layers, train=train
            ).index_select(1, on_device(packed.positions))
            rows = on_device(packed.rows)
            tokens = token_of_row[rows]
            for view, total in totals.items():
                layers = hidden if view.all_layers else hidden[-1:]
                if view.pieces:
                    total.index_add_(1, rows, layers / n_windows[rows, None])
                else:
                    total.index_add_(
                        1, tokens, layers / (n_windows[rows] * counts[tokens])[:, None]
                    )

    def by_doc(view: View, tensor: Tensor) -> Sequence[Tensor]:
        return tensor.split([int(n.sum()) if view.pieces else len(n) for n in lengths], dim=1)

    def backprop(gradients: Gradients) -> None:
        used = [view for view in totals if any(view == v for v, _ in gradients)]
        d_totals = {view: torch.zeros_like(totals[view]) for view in used}
        d_docs = {view: by_doc(view, d_total) for view, d_total in d_totals.items()}
        for (view, i), gradient in gradients.items():
            d_docs[view][i].copy_(xp2torch(gradient, device=shim.device))
        if windows and used:
            # Given explicit gradients, torch imports sympy, and Ctrl-C then leaves it broken.
            torch.stack([(totals[view] * d).sum() for view, d in d_totals.items()]).sum().backward()
        totals.clear()

    def own_memory(rows: Tensor) -> Floats3d:
        # One document that is kept must not keep its whole batch alive.
        return torch2xp(rows.clone() if len(docs) > 1 else rows, ops=ops)  # type: ignore[return-value]

    outputs = {
        view: [
            Output(own_memory(rows), n)
            for rows, n in zip(by_doc(view, total.detach()), lengths, strict=True)
        ]
        for view, total in totals.items()
    }
    return outputs, backprop


def _cut(windower: Windower, docs: Sequence[Doc]) -> tuple[list[Window], list[Ints]]:
    """All windows, with rows numbered through the batch, and each document's rows per token."""
    windows, lengths = [], []
    n_rows = 0
    for doc in docs:
        own, counts = windower(tokens_of(doc))
        windows += [Window(window.ids, window.positions, window.rows + n_rows) for window in own]
        lengths.append(counts)
        n_rows += int(counts.sum())
    return windows, lengths


def tokens_of(doc: Doc, text: str | None = None) -> Tokens:
    """Pass the text if it is at hand: `doc.text` is slow."""
    starts, lengths = doc.to_array([IDX, LENGTH]).reshape(-1, 2).astype(numpy.int64).T
    return Tokens(doc.text if text is None else text, starts, starts + lengths)
