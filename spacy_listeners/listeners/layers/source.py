"""A shared encoder as its listeners see it."""

from dataclasses import replace

from thinc.api import Model

from ...engine.output import View
from .transformer import get_engine


class Source:
    """This is apart from the component so that a pickled head brings only the encoder along."""

    def __init__(self, model: Model, name: str) -> None:
        self.name = name
        self.model = model
        self.engine = get_engine(model)

    def copy(self, view: View) -> "Source":
        """The encoder as it is now, for one reader. The two share memory until one is trained."""
        copied = Source(self.model.copy(), self.name)
        copied.model.ops = self.model.ops
        copied.engine.settings = replace(self.engine.settings, view=view)
        copied.engine.optimizer_keys.borrow_from(self.engine.optimizer_keys)
        return copied

    def gives_same(self, other: "Source") -> bool:
        """Whether the two have equal weights and equal settings for prediction."""
        if self is other or not (self.engine.has_weights and other.engine.has_weights):
            return self is other
        ours, theirs = self.engine.snapshot, other.engine.snapshot
        if ours.stages[-1] is theirs.stages[-1]:
            return True
        # Weights that were trained in this process are other objects than their saved copies.
        if ours.root is not theirs.root or self.engine.history.state != other.engine.history.state:
            return False
        first, second = ({n: w.key for n, w in s.encoder.weights.items()} for s in (ours, theirs))
        return first == second
