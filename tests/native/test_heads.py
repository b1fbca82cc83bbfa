"""The heads' C on odd sizes. Like test_native.py, a lone copy of this runs under sanitizers."""

import numpy
import pytest

from spacy_listeners.encoder.weights.quantized import quantize_rows
from spacy_listeners.native import heads
from spacy_listeners.native.extension import KERNELS


@pytest.fixture(params=range(4))
def rng(request, monkeypatch):
    monkeypatch.setattr(heads, "_n_threads", lambda n_rows: 1 + request.param)
    return numpy.random.default_rng(request.param)


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_dense_layer(rng, kernel):
    n_rows, width, extra, n_outputs = map(int, rng.integers(5, 150, 4))
    vectors, table, matrix = (
        rng.normal(size=shape).astype("f")
        for shape in ((n_rows, width), (9, extra), (n_outputs, width + extra))
    )
    ids, bias = rng.integers(9, size=(n_rows, 3)), rng.normal(size=n_outputs)
    normal = (vectors - vectors.mean(1)[:, None]) / vectors.std(1)[:, None]
    expected = numpy.hstack([normal, table[ids].sum(1).clip(0)]) @ matrix.T + bias
    for stored, tolerance in (((matrix,), 1e-5), (quantize_rows(matrix), 0.03)):
        linear = heads.make_linear(KERNELS[kernel], bias, *stored)
        parts = numpy.split(vectors, [2, 2])
        found = heads.run_dense(KERNELS[kernel], linear, parts, [(table, ids)], 0.0)
        assert abs(found - expected).max() < tolerance * abs(expected).max()


def test_each_sentence_gets_a_tree(rng):
    starts = numpy.cumsum([0, 1, *rng.integers(1, 40, 9)])
    words, width = numpy.arange(starts[-1]), int(rng.integers(1, 40))
    queries, keys = rng.normal(size=(2, len(words), width)).astype("f")
    given = numpy.full(len(words), -1)
    roles = [queries, keys, *rng.normal(size=(2, len(words), 7)).astype("f")]
    found, _ = heads.find_trees(roles, words, starts, given, 1.0, 0.0, 1.0)
    roots = words
    for _ in range(40):
        roots = found[roots]
    assert (roots == words[found == words].repeat(numpy.diff(starts))).all()
