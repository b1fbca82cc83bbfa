"""Pipelines on the stand-in for CuPy, whose arrays refuse to mix with numpy's."""

import numpy
import pytest
import spacy
from thinc.api import to_numpy

from ..support.cupy import cupy
from ..support.observing import annotations, close, same
from ..support.paths import FIXTURES
from ..support.pipelines import TEXTS, build
from ..support.steps import adam, train


def tensor_of(nlp):
    return numpy.concatenate([to_numpy(doc.tensor) for doc in nlp.pipe(TEXTS)])


@pytest.mark.parametrize(
    "mix",
    [
        lambda ours, theirs: ours + theirs,
        lambda ours, theirs: theirs * ours,
        lambda ours, theirs: numpy.dot(theirs, ours),
        lambda ours, theirs: numpy.asarray(ours),
        lambda ours, theirs: cupy.concatenate([ours, theirs]),
        lambda ours, theirs: ours.__setitem__(..., theirs),
        lambda ours, theirs: theirs.__setitem__(..., ours),
    ],
)
def test_the_stand_in_refuses_to_mix_with_numpy(mix):
    with pytest.raises(TypeError):
        mix(cupy.ones(3), numpy.ones(3))


def test_a_pipeline_that_trained_on_it_gives_the_same_on_the_cpu(gpu, bert, tmp_path):
    nlp, sgd = build(bert, ["tagger", "parser"]), adam(use_averages=True)
    losses = train(nlp, 5, sgd)
    assert losses[-1]["tagger"] < losses[0]["tagger"]
    assert isinstance(nlp.get_pipe("tagger").model.predict([nlp(TEXTS[0])])[0], cupy.ndarray)
    with nlp.use_params(sgd.averages):
        expected = annotations(nlp), tensor_of(nlp)
        nlp.to_disk(tmp_path)
    spacy.require_cpu()
    loaded = spacy.load(tmp_path)
    assert annotations(loaded) == expected[0] and close(tensor_of(loaded), expected[1], 1e-4)


@pytest.mark.cpu
@pytest.mark.parametrize("stored", [True, False])
def test_int8_runs_on_the_cpu_after_prefer_gpu(bert, stored, request, tmp_path):
    folder = FIXTURES / "format-2/int8/pipeline" if stored else tmp_path
    build(bert, precision="int8").to_disk(tmp_path)
    expected = tensor_of(spacy.load(folder))
    request.getfixturevalue("gpu")
    assert same(tensor_of(spacy.load(folder)), expected)


@pytest.mark.cpu
def test_int8_trains_on_the_gpu_above_a_trunk_on_the_cpu(gpu, bert):
    losses = train(build(bert, precision="int8", frozen_layers=1, frozen_dropout=False), 5)
    assert losses[-1]["tagger"] < losses[0]["tagger"]
