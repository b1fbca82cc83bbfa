"""A shared encoder as its listeners see it."""

import warnings
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from spacy.tokens import Doc
from thinc.api import Model

from ..engine.encoding import predict
from ..engine.output import Backprop, Output
from ..errors import ListenersWarning
from ..layers.link import Link
from ..layers.transformer import get_shim

_PASSED: WeakKeyDictionary[Doc, tuple[int, ...]] = WeakKeyDictionary()
"""The encoders that each document has passed through, by their shims' ids."""


class SharedSource:
    """It is apart from the component so that a pickled head brings only the encoder along."""

    def __init__(self, model: Model, name: str) -> None:
        self.name = name
        self.model = model
        self.shim = get_shim(model)

    def admit(self, docs: Sequence[Doc]) -> None:
        for doc in docs:
            if self.shim.id not in (passed := _PASSED.get(doc, ())):
                _PASSED[doc] = (*passed, self.shim.id)

    def read(
        self, link: Link, docs: Sequence[Doc], is_train: bool
    ) -> tuple[list[Output], Backprop]:
        """Serve a listener from the open batch, from what is stored, or by encoding."""
        shim = self.shim
        self._check_lineage(link, is_train)
        if is_train:
            self.admit(docs)
            if shim.batch and not shim.batch.is_current(link, docs):
                shim.settle()
            if shim.batch and link.grad_factor:
                return shim.batch.read(link, docs, link.view)
        elif not all(map(self._has_passed, docs)):
            _warn_once(
                link,
                f"The component {link.head!r} got a document that did not pass through its "
                f"encoder {self.name!r}, which may be disabled, removed or in another pipeline. "
                "The vectors are right, but a pipeline saved without the encoder will not run. "
                "Enable or add the encoder (in training, list it in `annotating_components`), or "
                "give the component its own copy: call `replace_listeners`, or source it with "
                '`replace_listeners = ["model.tok2vec"]`.',
            )
        if shim.batch and (is_train or shim.batch.holds(docs)):
            return shim.batch.peek(docs, link.view), _discard
        return predict(shim, self.model.ops, docs, link.view, link), _discard

    def _has_passed(self, doc: Doc) -> bool:
        if passed := _PASSED.get(doc):
            return self.shim.id in passed
        # A `Span.as_doc()` or `Doc.from_docs()` inherits the tensor that an encoder set.
        return doc.tensor.size > 0 or not len(doc)

    def _check_lineage(self, link: Link, is_train: bool) -> None:
        if link.lineage not in (None, self.shim.lineage):
            _warn_once(
                link,
                f"The component {link.head!r} was trained on another encoder than {self.name!r}, "
                "so its predictions are meaningless until it is trained again. To keep its own "
                'encoder, source it with `replace_listeners = ["model.tok2vec"]`, or call '
                "`replace_listeners` in the pipeline that it comes from.",
            )
        if is_train:
            link.lineage = self.shim.lineage


def _discard(gradients: list) -> None:
    pass


def _warn_once(link: Link, message: str) -> None:
    if message not in link.warned:
        warnings.warn(message, ListenersWarning, stacklevel=2)
        link.warned.add(message)
