"""A sentence model's vectors for documents, spans and tokens."""

import gc
import pickle

import numpy
import pytest
import spacy
from spacy.tokens import Doc, Span

from spacy_listeners import ListenersError
from spacy_listeners.interop.from_hub import import_model

from ..support.corpus import examples
from ..support.fine_tuned import embed, write_sentence_model
from ..support.observing import close

TEXT = "the cats eat fish. dogs visit New York. see more"
pytestmark = pytest.mark.filterwarnings("error:.*W109")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_sentence_model(tmp_path_factory.mktemp("model"), mode="cls_token")


@pytest.fixture
def nlp(model):
    return load(model)


def load(model):
    return import_model(str(model), "en", "fp32")[0]


def from_bytes(doc):
    return Doc(doc.vocab).from_bytes(doc.to_bytes(exclude=["user_hooks"]))


def test_a_spans_vector_is_the_embedding_of_its_text(nlp, model):
    nlp.add_pipe("sentencizer")
    doc, query = nlp.pipe([TEXT, "green bread"])
    assert doc.similarity(doc[:]) == pytest.approx(1)
    parts = [*doc.sents, doc[1], doc[2:4].as_doc(), doc.copy()[1:3]]
    for part, expected in zip(parts, embed(model, [p.text for p in parts]), strict=True):
        assert part.has_vector and close(part.vector, expected)
        assert query.similarity(part) == pytest.approx(query.vector @ expected, abs=1e-5)
        assert part.similarity(query) == pytest.approx(query.vector @ expected, abs=1e-5)


def test_later_components_see_the_models_vectors(nlp, model):
    seen = []
    spacy.Language.component("test_look", func=lambda d: seen.append(d[1:3].vector) or d)
    nlp.add_pipe("test_look")
    nlp(TEXT)
    assert close(seen[0], embed(model, ["cats eat"])[0])


def test_with_static_vectors_tokens_still_merge(nlp, model):
    nlp.vocab.set_vector("cats", numpy.ones(3, "float32"))
    doc = nlp(TEXT)
    assert doc.similarity(doc[1:3]) == pytest.approx(doc.vector @ embed(model, ["cats eat"])[0])
    with doc.retokenize() as retokenizer:
        retokenizer.merge(Span(doc, 7, 9))
    assert doc[7].text == "New York"


def test_a_pickled_doc_holds_no_weights_and_no_other_vector(model):
    nlp = load(model)
    doc = nlp(TEXT)
    data, whole, part = pickle.dumps(doc), doc.vector, doc[1:3].vector
    assert len(data) < len(pickle.dumps(nlp.make_doc(TEXT))) + 2000
    assert close(pickle.loads(data)[1:3].vector, part)
    del nlp, doc
    gc.collect()
    alone = pickle.loads(data)
    assert close(alone.vector, whole) and alone.similarity(alone[:]) == pytest.approx(1)
    assert not alone[1:3].has_vector and not alone[1:3].vector.size
    with pytest.raises(ListenersError, match="same pipeline"):
        alone.similarity(alone[1:3])


@pytest.mark.filterwarnings("ignore:.*W101")
def test_a_doc_without_its_hooks_has_no_other_vector(nlp):
    for doc in (nlp(TEXT), *nlp.pipe([TEXT])):
        assert close(from_bytes(doc)._.text_vector, doc.vector)
        for bare in (from_bytes(doc), Doc.from_docs([doc, doc])):
            assert not bare.has_vector and not bare.vector.size and not bare[1:3].vector.size


def test_a_head_on_spacys_tok2vec_still_gets_its_tensor(nlp):
    both = spacy.blank("en")
    both.add_pipe("tok2vec")
    block = {"@architectures": "spacy.Tok2VecListener.v1", "width": 96, "upstream": "tok2vec"}
    both.add_pipe("tagger", config={"model": {"tok2vec": block}})
    optimizer = both.initialize(lambda: examples(both))
    for _ in range(5):
        both.update(examples(both), sgd=optimizer)
    tags = [token.tag_ for token in both(TEXT)]
    for name in nlp.pipe_names:
        both.add_pipe(name, source=nlp, before="tagger")
    doc = both(TEXT)
    assert [token.tag_ for token in doc] == tags and len(set(tags)) > 1
    assert close(doc.vector, nlp(TEXT).vector) and not from_bytes(doc).has_vector


@pytest.mark.slow
def test_sourced_components_in_other_processes(nlp):
    sourced = spacy.blank("en")
    for name in nlp.pipe_names:
        sourced.add_pipe(name, source=nlp)
    for doc in sourced.pipe([TEXT] * 2, n_process=2, batch_size=1):
        assert close(doc.vector, nlp(TEXT).vector) and close(doc[1:3].vector, nlp(TEXT)[1:3].vector)


def test_similarity_on_a_gpu(gpu, model):
    doc = load(model)(TEXT)
    expected = embed(model, [TEXT, "cats eat"])
    assert doc.similarity(doc[1:3]) == pytest.approx(expected[0] @ expected[1], abs=1e-4)
