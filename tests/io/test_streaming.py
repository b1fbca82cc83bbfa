import gc
import gzip

import pytest
import spacy
from spacy.tokens import Doc, DocBin
from spacy.training.initialize import init_nlp
from spacy.training.loop import train as spacy_train

from spacy_listeners import ListenersError, ListenersWarning, replace_listeners

from ..support.commands import training_config
from ..support.pipelines import build

NLP = spacy.blank("en")


def reader(path, **settings):
    return spacy.registry.readers.get("spacy-listeners.ShardedCorpus.v1")(
        path=str(path), **settings
    )


def write_shards(folder, n_files, n_docs=10):
    for i in range(n_files):
        DocBin(docs=[NLP(str(i * n_docs + j)) for j in range(n_docs)]).to_disk(
            folder / f"{i}.spacy"
        )
    return folder


def epoch(corpus):
    return [int(example.text) for example in corpus(NLP)]


def test_the_order_is_seeded_and_new_in_each_epoch(tmp_path):
    corpus = reader(write_shards(tmp_path, 3), buffer=5)
    first, second = epoch(corpus), epoch(corpus)
    assert sorted(first) == sorted(second) == list(range(30))
    assert first != second and first[:10] != sorted(first[:10])
    assert epoch(reader(tmp_path, buffer=5)) == first != epoch(reader(tmp_path, buffer=5, seed=1))
    assert epoch(reader(tmp_path, buffer=0)) == list(range(30))


@pytest.mark.parametrize(("n_files", "n_ranks"), [(1, 2), (4, 2), (5, 3), (2, 16)])
def test_ranks_get_even_shares_that_hold_each_document_once(tmp_path, n_files, n_ranks):
    corpus = reader(write_shards(tmp_path, n_files), buffer=4)
    parts = [corpus.part(rank, n_ranks) for rank in range(n_ranks)]
    for _ in range(2):
        shares = list(map(epoch, parts))
        assert sorted(sum(shares, [])) == list(range(10 * n_files))
        assert max(map(len, shares)) - min(map(len, shares)) <= n_files % n_ranks


def test_gzipped_and_linked_shards_are_read_and_other_files_named(tmp_path):
    (data := tmp_path / "data").mkdir()
    (far := tmp_path / "far").mkdir()
    first = write_shards(far, 2) / "0.spacy"
    (data / "0.spacy.gz").write_bytes(gzip.compress(first.read_bytes()))
    first.unlink()
    (data / "linked").symlink_to(far)
    (data / "more.jsonl").touch()
    with pytest.warns(ListenersWarning, match="Passed over: more.jsonl$"):
        assert epoch(reader(data, buffer=0)) == list(range(20))


def test_bad_input(tmp_path):
    with pytest.raises(ListenersError, match="no .spacy file"):
        epoch(reader(tmp_path))
    (tmp_path / "cut.spacy").write_bytes(DocBin(docs=[NLP("a")]).to_bytes()[:-9])
    with pytest.raises(ListenersError, match="cut.spacy is damaged"):
        epoch(reader(tmp_path))


def test_streamed_training_keeps_no_document_past_its_batch(bert, tmp_path):
    nlp = build(bert, ["tagger", "ner"])
    replace_listeners(nlp, "ner")
    config = training_config(tmp_path, nlp, max_epochs=-1, max_steps=14, eval_frequency=100)
    block = {"@readers": "spacy-listeners.ShardedCorpus.v1", "path": str(tmp_path), "buffer": 2}
    config["corpora"]["train"] = block
    config["training"]["batcher"]["size"] = 10
    nlp = init_nlp(config)
    alive = []
    update = nlp.update

    def counting_update(examples, **options):
        if len(alive) in (7, 14):
            gc.collect()
            alive.append(sum(type(o) is Doc and o.vocab is nlp.vocab for o in gc.get_objects()))
        else:
            alive.append(0)
        return update(examples, **options)

    nlp.update = counting_update
    spacy_train(nlp)
    assert len(alive) == 15 and 0 < max(alive) <= 10
