"""A shared encoder as its listeners see it."""

import warnings
from collections.abc import Sequence
from weakref import WeakKeyDictionary, ref

from spacy.tokens import Doc
from thinc.api import Model

from ..engine.output import Backprop, Output
from ..errors import ListenersWarning
from ..layers.link import Link
from ..layers.transformer import get_engine

# This is process-wide because nothing may be put on a `Doc`: it would be saved and sent with it.
_PASSED: WeakKeyDictionary[Doc, tuple[ref["SharedSource"], ...]] = WeakKeyDictionary()
"""The shared encoders that each document has passed through."""


class SharedSource:
    """Serves listeners, and warns those that are wired wrongly.

    This is apart from the component so that a pickled head brings only the encoder along.
    """

    def __init__(self, model: Model, name: str) -> None:
        self.name = name
        self.model = model
        self.engine = get_engine(model)

    def admit(self, docs: Sequence[Doc]) -> None:
        """Note that the documents have passed through this encoder."""
        for doc in docs:
            if ref(self) not in (passed := _PASSED.get(doc, ())):
                _PASSED[doc] = (*passed, ref(self))

    def read(
        self, link: Link, docs: Sequence[Doc], is_train: bool
    ) -> tuple[list[Output], Backprop]:
        """The listener's view of each document, and the callback for its gradient."""
        self._check_lineage(link, is_train)
        if is_train:
            self.admit(docs)
        elif not all(map(self._has_passed, docs)):
            _warn_once(
                link,
                f"The component {link.wiring.head!r} got a document that did not pass through its "
                f"encoder {self.name!r}, which may be disabled, removed or in another pipeline. "
                "The vectors are right, but a pipeline saved without the encoder will not run. "
                "Enable or add the encoder (in training, list it in `annotating_components`), or "
                "give the component its own copy: call `replace_listeners`, or source it with "
                '`replace_listeners = ["model.tok2vec"]`.',
            )
        view, teach = link.stated.view, link.stated.grad_factor != 0
        return self.engine.read(self.model.ops, docs, view, link, train=is_train, teach=teach)

    def _has_passed(self, doc: Doc) -> bool:
        if passed := _PASSED.get(doc):
            return ref(self) in passed
        # A `Span.as_doc()` or `Doc.from_docs()` inherits the tensor that an encoder set.
        return doc.tensor.size > 0 or not len(doc)

    def _check_lineage(self, link: Link, is_train: bool) -> None:
        if link.saved.lineage not in (None, self.engine.snapshot.lineage):
            _warn_once(
                link,
                f"The component {link.wiring.head!r} was trained on another encoder than "
                f"{self.name!r}, so its predictions are meaningless until it is trained again. "
                'To keep its own encoder, source it with `replace_listeners = ["model.tok2vec"]`, '
                "or call `replace_listeners` in the pipeline that it comes from.",
            )
        if is_train:
            link.saved.lineage = self.engine.snapshot.lineage


def _warn_once(link: Link, message: str) -> None:
    if message not in link.wiring.warned:
        warnings.warn(message, ListenersWarning, stacklevel=2)
        link.wiring.warned.add(message)
