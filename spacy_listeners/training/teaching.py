"""Teaching heads what another pipeline, the *teacher*, predicts for raw text.

Distillation and training further both do this. Two heads may set the same attribute, as two
classifiers do, so each head gets examples of its own.
"""

import random
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import numpy
from spacy.language import Language
from spacy.pipeline import Sentencizer
from spacy.tokens import Doc, DocBin
from spacy.training import Example
from spacy.vocab import Vocab
from thinc.api import get_array_module, set_dropout_rate

from ..engine.settings import current_device
from ..errors import ListenersError
from ..heads.agreement import TOKEN_ATTRIBUTES
from ..heads.kinds import kind_of
from ..heads.losses import Aim
from ..listeners.component import SharedEncoder, shared_encoders
from ..listeners.configure import configure
from ..listeners.layers.transformer import engines_in
from ..native.extension import kernel_name

SHORTEST_PASSAGE, LONGEST_PASSAGE = 4, 256


def passages(doc: Doc, generator: random.Random) -> Iterator[str]:
    """Cut a text at sentence ends into passages of many lengths, as a served pipeline meets them.

    A classifier's teacher gives one answer for each passage, so more passages also teach more.
    """
    start = wanted = 0
    for sentence in Sentencizer()(doc).sents if len(doc) else ():
        wanted = wanted or round(
            SHORTEST_PASSAGE * (LONGEST_PASSAGE / SHORTEST_PASSAGE) ** generator.random()
        )
        while sentence.end - start > 2 * LONGEST_PASSAGE:  # Text without punctuation.
            yield doc[start : (start := start + LONGEST_PASSAGE)].text
        if sentence.end - start >= wanted or sentence.end == len(doc):
            yield doc[start : sentence.end].text
            start, wanted = sentence.end, 0


def plain(vocab: Vocab, doc: Doc) -> Doc:
    """A copy of a document's tokens, without annotation."""
    return Doc(vocab, [token.text for token in doc], [bool(token.whitespace_) for token in doc])


def carried(nlp: Language) -> list[str]:
    """The names of all components except the shared encoders."""
    return [name for name, pipe in nlp.components if not isinstance(pipe, SharedEncoder)]


def use_int8(nlp: Language) -> None:
    """Have a teacher's encoders predict in int8, where the native runtime makes that faster."""
    for name, pipe in nlp.components if kernel_name() and current_device() == "cpu" else ():
        configs = [engine.snapshot.encoder.config for engine in engines_in(pipe)]
        if {config.backend for config in configs} == {"packed"}:
            configure(nlp, name, precision="int8")


def encoded(nlp: Language, docs: Iterable[Doc]) -> list[Doc]:
    """Plain copies of the documents, passed through all shared encoders, even disabled ones."""
    copies = [plain(nlp.vocab, doc) for doc in docs]
    for encoder in shared_encoders(nlp).values():
        encoder.set_annotations(copies, encoder.predict(copies))
    return copies


def record_heads(nlp: Language, docs: list[Doc], heads: Collection[str]) -> dict[str, list[bytes]]:
    """Run `encoded` documents up to the last of these heads, and give each head's records.

    A *record* is a `DocBin` of one document, before and after the head. A head runs even if it is
    disabled. Its attributes are erased first, so that no other component's values stand in for its.
    """
    lengths, waiting = list(map(len, docs)), set(heads) & set(carried(nlp))
    found = {}
    for name in carried(nlp):
        if not waiting:
            break
        if name in waiting:
            for doc in docs:
                _erase(doc, nlp.get_pipe_meta(name).assigns)
            # Only an expander's output lies in `user_data`. The scores there would waste room.
            has_words = "token._.words" in nlp.get_pipe_meta(name).assigns
            records = [DocBin(store_user_data=has_words, docs=[doc]) for doc in docs]
        elif name in nlp.disabled:
            continue
        pipe: Any = nlp.get_pipe(name)
        docs = list(
            pipe.pipe(docs, batch_size=len(docs)) if hasattr(pipe, "pipe") else map(pipe, docs)
        )
        if list(map(len, docs)) != lengths and waiting != {name}:
            raise ListenersError(
                f"{name!r} changes the tokens, so {min(waiting - {name})!r} cannot be taught from "
                f"this pipeline. Remove {name!r}, and add it to the result afterwards."
            )
        if name in waiting:
            waiting.remove(name)
            for record, doc in zip(records, docs, strict=True):
                record.add(doc)
            found[name] = [record.to_bytes() for record in records]
    return found


def _erase(doc: Doc, attributes: Iterable[str]) -> None:
    for attribute in attributes:
        if attribute == "doc.cats":
            doc.cats = {}
        elif (name := TOKEN_ATTRIBUTES.get(attribute)) and doc.to_array(name).any():
            doc.from_array([name], numpy.zeros((len(doc), 1), "uint64"))  # type: ignore[arg-type]


def example_from(record: bytes, nlp: Language, head: str) -> Example:
    """An example for a head of `nlp`, with the output of its teacher as the reference."""
    before, after = DocBin().from_bytes(record).get_docs(nlp.vocab)
    kind: Any = kind_of(nlp, head)
    if kind.needs == "cats" and after.cats:  # spaCy accepts only 0 and 1 in a reference.
        several = nlp.get_pipe(head).model.attrs.get("multi_label", kind.name != "textcat")  # type: ignore[attr-defined]
        best = max(after.cats, key=after.cats.__getitem__)
        after.cats = {
            label: float(score >= 0.5 if several else label == best)
            for label, score in after.cats.items()
        }
    # An ner cannot learn an entity that crosses a sentence boundary which a parser predicted.
    is_ner = kind.factory in ("ner", "beam_ner")
    return Example(plain(nlp.vocab, before) if is_ner else before, after)


def teach_distributions(
    head: Any, examples: list[Example], teacher: Any, docs: list[Doc], targets: Callable
) -> None:
    """Backpropagate through one of our heads. The other arguments are those of `aim_at`."""
    if kept := [i for i, example in enumerate(examples) if head.is_annotated(example.reference)]:
        docs, examples = [docs[i] for i in kept], [examples[i] for i in kept]
        aim = aim_at(teacher, examples, docs, targets)
        set_dropout_rate(head.model, 0.0)
        output, backprop = head.model.begin_update([each.predicted for each in examples])
        backprop(head.get_loss(examples, output, aim)[1])


def aim_at(teacher: Any, examples: list[Example], docs: list[Doc], targets: Callable) -> Aim:
    """An `Aim` for one call of `get_loss`, that uses the probabilities of the head `teacher`.

    docs: For each example, the document that `teacher` reads.
    targets: Makes the targets from the head's probabilities, the truths and the teacher's
        probabilities, each `[rows, labels]`. Labels that the teacher lacks have zeros.
    """
    distributions = []

    def note(probabilities: Any, truths: Any) -> Any:
        distributions.append(probabilities)
        return truths

    def aim(probabilities: Any, truths: Any) -> Any:
        taught, padded = distributions.pop(0), get_array_module(truths).zeros_like(truths)
        padded[: len(taught), : taught.shape[1]] = taught
        return targets(probabilities, truths, padded)

    set_dropout_rate(teacher.model, 0.0)
    teacher.get_loss(examples, teacher.model.begin_update(docs)[0], note)
    return aim
