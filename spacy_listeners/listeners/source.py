"""A shared encoder as its listeners see it."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary, ref

from spacy.tokens import Doc
from thinc.api import Model

from ..engine.output import Backprop, Output
from .layers.link import BRING_ITS_OWN, Link
from .layers.transformer import get_engine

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
        if docs and (other := self._stand_in(link, docs[0])):
            return other.read(link, docs, is_train)
        if is_train:
            self.admit(docs)
        elif not all(map(self._has_passed, docs)):
            link.warn_once(
                f"The component {link.wiring.head!r} got a document that did not pass through its "
                f"encoder {self.name!r}, which may be disabled, removed or in another pipeline. "
                "That encoder has run for it now, but a saved pipeline will not do so. Enable or "
                f"add it under the name {self.name!r} (in training, list it in "
                "`annotating_components`), or give the component its own copy: call "
                f"`replace_listeners`, or {BRING_ITS_OWN}."
            )
        engine, stated = self.engine, link.stated
        teach = stated.grad_factor != 0
        result = engine.read(self.model.ops, docs, stated.view, link, train=is_train, teach=teach)
        if link in engine.readers or not is_train:  # The copy that rehearsal keeps never learns.
            link.check_state(engine, is_train)
        return result

    def _stand_in(self, link: Link, doc: Doc) -> "SharedSource | None":
        """The head's other encoder, if the document is going through that one's pipeline.

        After `b.add_pipe(name, source=a)`, one head is in both pipelines, and its link names `b`'s.
        """
        passed = _PASSED.get(doc, ())
        if ref(self) in passed:
            return None
        others = (other for reference in passed if (other := reference()))
        return next((other for other in others if link in other.engine.readers), None)

    def _has_passed(self, doc: Doc) -> bool:
        if passed := _PASSED.get(doc):
            return ref(self) in passed
        # A `Span.as_doc()` or `Doc.from_docs()` inherits the tensor that an encoder set.
        return doc.tensor.size > 0 or not len(doc)
