"""The base of this package's own heads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import srsly
from spacy.language import Language
from spacy.pipeline import TrainablePipe
from spacy.tokens import Doc
from spacy.training import Example, validate_examples, validate_get_examples
from spacy.util import minibatch
from spacy.vocab import Vocab
from thinc.api import Model, Optimizer

from ..errors import ListenersError
from ..files import check_format
from .calibration import MOST_TOKENS, Judge, fit_temperature
from .outputs import grow_outputs

PART_TOKENS = 4000


class Head(TrainablePipe):
    """A component with a listener in its model.

    This class skips documents without the head's annotation, takes new labels, calibrates scores
    and checks the version of what it loads. A subclass defines spaCy's `predict`, `set_annotations`
    and `get_loss`, and `is_annotated`. Labels need `labels_in` too, and scores `judge`.
    """

    FORMAT = 1
    """The version of the saved `cfg`."""
    OUTPUTS = "labels"
    """The key in `cfg` of the list that names the model's outputs."""
    needs_calibration = False
    """Whether the head has learned since its last calibration. `nlp.evaluate` then calibrates."""
    keeps_temperature = False
    """Whether to skip calibration, as when the development set lacks some of the head's labels."""

    def __init__(
        self, vocab: Vocab, model: Model, name: str, scorer: Callable | None = None, **cfg: Any
    ) -> None:
        self.vocab = vocab
        self.model = model
        self.name = name
        self.scorer = scorer
        self.cfg: dict[str, Any] = {"format": self.FORMAT, self.OUTPUTS: [], **cfg}

    def is_annotated(self, reference: Doc) -> bool:
        """Whether a gold document has anything for this head to learn."""
        raise NotImplementedError

    @property
    def temperature(self) -> float:
        """The number that divides the logits before they become scores. Calibration fits it."""
        return self.cfg.get("temperature", 1.0)

    def pipe(self, stream: Iterable[Doc], *, batch_size: int = 128) -> Iterator[Doc]:
        """Predict about `PART_TOKENS` at a time, so that their scores fit in the CPU's cache."""
        for batch in minibatch(stream, batch_size):
            start = n_tokens = 0
            for end, doc in enumerate(batch, 1):
                n_tokens += len(doc)
                if n_tokens >= PART_TOKENS or end == len(batch):
                    yield from super().pipe(batch[start:end], batch_size=end - start)
                    start, n_tokens = end, 0

    # Labels

    @property
    def outputs(self) -> list[str]:
        """The name of each of the model's outputs, in order."""
        return self.cfg[self.OUTPUTS]

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.outputs)

    @property
    def label_data(self) -> list[str]:
        """What `spacy init labels` writes, and `initialize` takes as `labels`."""
        return list(self.outputs)

    def labels_in(self, example: Example) -> Iterable[str]:
        """The labels that an annotated example teaches."""
        return ()

    def outputs_for(self, label: str) -> list[str]:
        """The outputs that the model needs for a label."""
        return [label]

    def add_label(self, label: str) -> int:
        """Add a label, before or after training. Gives 1 if it is new, else 0."""
        if not isinstance(label, str) or not label:
            raise ListenersError(f"{label!r} cannot be a label. Pass a string that isn't empty.")
        return self._add_labels([label])

    def add_labels_from(self, examples: Iterable[Example]) -> int:
        """Add the labels that the examples teach. Gives how many were new."""
        found: set[str] = set()
        for example in examples:
            if self.is_annotated(example.reference):
                found.update(self.labels_in(example))
        return self._add_labels(sorted(found))

    def _add_labels(self, labels: Sequence[str]) -> int:
        known = set(self.labels)
        new = [label for label in labels if label not in known]
        self._add_outputs([output for label in new for output in self.outputs_for(label)])
        return len(new)

    def _add_outputs(self, names: Sequence[str]) -> None:
        outputs = list(dict.fromkeys([*self.outputs, *names]))
        if len(outputs) > len(self.outputs):
            grow_outputs(self.model, len(outputs))
            self.cfg[self.OUTPUTS] = outputs

    def check_labels(self) -> None:
        if not self.outputs:
            raise ListenersError(
                f"{self.name!r} has no labels. Initialize it on examples that have its annotation."
            )

    # Training

    def initialize(
        self,
        get_examples: Callable[[], Iterable[Example]],
        *,
        nlp: Language | None = None,
        labels: Sequence[str] | None = None,
    ) -> None:
        """labels: The names of the model's outputs, in order. By default the examples say."""
        if labels is None:
            validate_get_examples(get_examples, f"{type(self).__name__}.initialize")
            self.add_labels_from(get_examples())
        elif len(set(labels)) < len(labels):
            raise ListenersError(f"The labels of {self.name!r} repeat. List each of them once.")
        else:
            self._add_outputs(labels)
        self.check_labels()
        self.initialize_model(
            [Doc(self.vocab, ["a"])], self.model.ops.alloc2f(1, len(self.outputs))
        )

    def initialize_model(self, docs: list[Doc], zeros: Any) -> None:
        """Give the model its first weights. Thinc sizes it from `zeros`, `[1, outputs]`."""
        self.model.initialize(X=docs, Y=[zeros])

    def update(
        self,
        examples: Iterable[Example],
        *,
        drop: float = 0.0,
        sgd: Optimizer | None = None,
        losses: dict[str, float] | None = None,
    ) -> dict[str, float]:
        """Learn from those examples that have this head's annotation, new labels included."""
        validate_examples(examples, f"{type(self).__name__}.update")
        annotated = [each for each in examples if self.is_annotated(each.reference)]
        self.add_labels_from(annotated)
        self.needs_calibration |= bool(annotated) and not self.keeps_temperature
        return super().update(annotated, drop=drop, sgd=sgd, losses=losses)

    def calibrate(self, examples: Iterable[Example]) -> None:
        """Fit the temperature on examples that the head has not learned from."""
        annotated = [each for each in examples if len(each) and self.is_annotated(each.reference)]
        every = sum(map(len, annotated)) // MOST_TOKENS + 1
        if annotated and (judge := self.judge(annotated[::every])):
            self.cfg["temperature"] = fit_temperature(judge)
            self.needs_calibration = False

    def judge(self, examples: list[Example]) -> Judge | None:
        """Predict, and compare with the references. A head that sets no scores gives `None`."""
        return None

    # Loading. The version is checked first, as a newer model might fail in a less clear way.

    def from_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> "Head":
        if "cfg" not in exclude:
            self._check_format(srsly.read_json(Path(path) / "cfg"))
        before = dict(self.cfg)
        super().from_disk(path, exclude=exclude)
        self.after_loading(before)
        return self

    def from_bytes(self, data: bytes, *, exclude: Iterable[str] = ()) -> "Head":
        if cfg := srsly.msgpack_loads(data).get("cfg"):
            self._check_format(srsly.json_loads(cfg))
        before = dict(self.cfg)
        super().from_bytes(data, exclude=exclude)
        self.after_loading(before)
        return self

    def after_loading(self, before: dict[str, Any]) -> None:
        """Finish loading. `before` is the `cfg` from before the saved one overwrote it."""
        self.cfg["format"] = self.FORMAT

    def _check_format(self, cfg: Any) -> None:
        check_format(cfg["format"], self.FORMAT, f"The saved component {self.name!r}")
