"""Teaching one of our heads its teacher's whole distributions, which say more than labels do."""

import copy
from typing import Any

import numpy
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import Model, get_array_module, set_dropout_rate

from ...heads.base import Head
from .teachers import Socket


class Mentor:
    """A copy of a teacher's head that reads the lessons' vectors, and so needs no encoder."""

    def __init__(self, head: Head, socket: Socket) -> None:
        self.head: Any = copy.copy(head)
        self.head.cfg, self.head.model = copy.deepcopy(head.cfg), head.model.copy()
        attrs = {"socket": (socket.target, socket.block)}
        stored: Model = Model("stored", _read_stored, attrs=attrs)
        place = list(head.model.walk()).index(socket.node)
        self.head.model.replace_node(list(self.head.model.walk())[place], stored)
        set_dropout_rate(self.head.model, 0.0)

    def teach(self, student: Any, lessons: list[Doc], examples: list[Example]) -> None:
        """Backpropagate through the student's head. Each lesson has one of the examples."""
        kept = [i for i, example in enumerate(examples) if student.is_annotated(example.reference)]
        if not kept:
            return
        lessons, examples = [lessons[i] for i in kept], [examples[i] for i in kept]
        distributions = []

        def note(probabilities: Any, truths: Any) -> Any:
            distributions.append(probabilities)
            return truths

        self.head.get_loss(examples, self.head.model.begin_update(lessons)[0], note)
        set_dropout_rate(student.model, 0.0)
        output, backprop = student.model.begin_update([each.predicted for each in examples])
        _, gradient = student.get_loss(
            examples, output, lambda _, truths: _softened(truths, distributions.pop(0))
        )
        backprop(gradient)


def _softened(truths: Any, teacher: Any) -> Any:
    """The teacher's rows where its best label is true, so that gold data overrules it elsewhere.

    truths: `[rows, labels]`. It has more columns than `teacher` if gold data brought new labels.
    """
    xp = get_array_module(truths)
    padded = xp.zeros_like(truths)
    padded[:, : teacher.shape[1]] = teacher
    is_right = truths[xp.arange(len(truths)), teacher.argmax(axis=1)] == 1
    return xp.where(is_right[:, None], padded, truths)


def _read_stored(model: Model, lessons: list[Doc], is_train: bool) -> tuple[Any, None]:
    target, block = model.attrs["socket"]
    rows = [lesson.user_data["vectors"][target][0].astype("float32") for lesson in lessons]
    ops: Any = model.ops
    if "Document" in block["@architectures"]:
        return ops.asarray_f(numpy.concatenate(rows)), None
    return list(map(ops.asarray_f, rows)), None
