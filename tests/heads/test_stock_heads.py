"""Every stock head, from training to serving alone and on to training again."""

import json
import subprocess
import sys
from functools import cache

import pytest
import spacy

from ..support.observing import annotations, close, same, vectors, weights
from ..support.paths import ROOT
from ..support.pipelines import PATHS, TEXTS, add_encoder, add_head, initialize, listener
from ..support.steps import adam, train

# Each case trains the encoder without the head "other", which is rightly warned about.
pytestmark = pytest.mark.filterwarnings("ignore:The component 'other' was trained on another")
MAX = {"@layers": "reduce_max.v1"}
CASES = [
    ("tagger", "bert", listener()),
    ("morphologizer", "roberta", listener("ScalarWeighting")),
    ("senter", "xlm-roberta", listener()),
    ("trainable_lemmatizer", "camembert", listener(pooling=MAX)),
    ("parser", "albert", listener()),
    ("ner", "bert", listener("ScalarWeighting", pooling=MAX)),
    ("spancat", "modernbert", listener()),
    ("spancat_singlelabel", "distilbert", listener(width=32)),
    ("span_finder", "electra", listener()),
    ("textcat", "mpnet", listener()),
    ("textcat_multilabel", "albert", listener("ScalarWeighting")),
    ("entity_linker", "bert", listener()),
    ("entity_tagger", "roberta", listener(pooling={"@layers": "reduce_first.v1"})),
    ("tagger", "roberta", listener("Layers")),
]
SERVE = """
import json, sys, spacy
texts, results = json.load(sys.stdin), []
for folder in sys.argv[1:]:
    if "test." in open(f"{folder}/config.cfg").read():
        import tests.support.pipelines
    results.append([doc.to_json() for doc in spacy.load(folder).pipe(texts)])
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def life(checkpoint, tmp_path_factory):
    """Takes a case through `live` once, for both tests. Gives its folder and its annotations."""

    @cache
    def run(case):
        head, family, tok2vec = CASES[case]
        folder = tmp_path_factory.mktemp(head)
        return folder / "alone", live(head, checkpoint(family), tok2vec, folder)

    return run


@pytest.mark.parametrize("case", range(len(CASES)), ids=[f"{c[0]}-{c[1]}" for c in CASES])
def test_train_replace_serve_train(life, case):
    folder, expected = life(case)
    assert annotations(spacy.load(folder)) == expected


@pytest.mark.slow
def test_a_new_process_serves_each_head_alone(life):
    # The one custom head comes last, so that the stock ones load with nothing imported for them.
    folders, expected = zip(*map(life, range(len(CASES))), strict=True)
    served = subprocess.run(
        [sys.executable, "-c", SERVE, *folders],
        input=json.dumps(TEXTS),
        capture_output=True,
        text=True,
        cwd=ROOT,
    )
    assert served.returncode == 0, served.stderr
    assert json.loads(served.stdout) == list(expected)


def live(head, checkpoint, tok2vec, tmp_path):
    """Train, replace, save alone and train on. Gives what the head annotates when it is alone."""
    spacy.util.fix_random_seed(0)
    nlp = spacy.blank("en")
    add_encoder(nlp, checkpoint, dropout=0.0)
    if head == "entity_linker":
        nlp.add_pipe("sentencizer")
        ruler = nlp.add_pipe("entity_ruler")
    custom = "LayersListener" in tok2vec["@architectures"]
    add_head(nlp, head, tok2vec, **({"@architectures": "test.LayersTagger.v1"} if custom else {}))
    add_head(nlp, "morphologizer" if head == "tagger" else "tagger", name="other")
    initialize(nlp)
    if head == "entity_linker":
        ruler.add_patterns([{"label": "GPE", "pattern": "York"}])

    # This head alone trains the encoder.
    start = weights(nlp)
    losses = train(nlp, 6, adam(0.003), exclude=["other"])
    assert losses[-1][head] < losses[0][head]
    assert not same(weights(nlp), start)

    expected, features, others = annotations(nlp), vectors(nlp, head), vectors(nlp, "other")
    nlp.replace_listeners("transformer", head, PATHS)
    assert annotations(nlp) == expected
    assert same(vectors(nlp, head), features)

    nlp.to_disk(tmp_path / "both")
    nlp.remove_pipe("transformer")
    nlp.remove_pipe("other")
    alone = annotations(nlp)
    nlp.to_disk(tmp_path / "alone")
    assert same(vectors(nlp, head), features)

    nlp = spacy.load(tmp_path / "both")
    losses = train(nlp, 20, adam(0.003), exclude=["other"])
    assert losses[-1][head] < losses[0][head]
    assert not same(weights(nlp, head), weights(nlp))
    assert not close(vectors(nlp, head), features)
    assert same(vectors(nlp, "other"), others)
    return alone
