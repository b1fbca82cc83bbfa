"""What keeps memory level and low on a CPU, checked by counting shapes and bytes."""

import weakref

import pytest
import torch
from spacy.training import Example
from thinc.api import Adam
from torch.utils._python_dispatch import TorchDispatchMode

from spacy_listeners import configure
from spacy_listeners.encoder.modules import attention, dense, rows
from spacy_listeners.encoder.weights.weight import Weight
from spacy_listeners.engine import optimizer as stepping

from ..support.corpus import examples
from ..support.observing import close, same, shim_of, tensors, vectors
from ..support.pipelines import TEXTS, build
from ..support.steps import train

SIZES = {rows.filled_size(n) for n in range(1, 2049)}


class OneDnnShapes(TorchDispatchMode):
    """Records the shapes that reach oneDNN: in its own operators, in GELU and in bf16 products."""

    def __init__(self):
        super().__init__()
        self.shapes = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.name().split(".")[0]
        is_product = name.endswith(("mm", "mm_", "::linear", "::matmul"))
        if "_pointwise" in name or "gelu" in name or (is_product and args[0].dtype.itemsize == 2):
            self.shapes |= {(name, *x.shape) for x in args if isinstance(x, torch.Tensor)}
        return func(*args, **(kwargs or {}))


def test_there_are_few_sizes_and_little_filler():
    assert len(SIZES) == 64 and all(rows.filled_size(n) == n for n in SIZES)
    assert all(0 <= rows.filled_size(n) - n <= max(3, n / 8) for n in range(100_000))
    assert sum(map(rows.filled_size, range(1024, 2048))) < 1.025 * sum(range(1024, 2048))


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("family", "precision", "lora_rank"),
    [("bert", "fp32", None), ("albert", "fp32", 2), ("bert", "bf16", 2), ("albert", "bf16", None)],
)
def test_batches_of_similar_size_need_no_new_kernels(checkpoint, family, precision, lora_rank):
    nlp = build(checkpoint(family), precision=precision, lora_rank=lora_rank, dropout=0.1)
    train(nlp, 2)
    vectors(nlp)

    def shapes(n_words):
        docs = [nlp.make_doc(" ".join(["the"] * n)) for n in (*range(30, 37), n_words)]
        batch = [Example.from_dict(doc, {"tags": [tag] * len(doc)}) for doc in docs]
        with OneDnnShapes() as recorder:
            list(nlp.pipe(doc.text for doc in docs))
            train(nlp, 1, batch=batch)
        return recorder.shapes

    tag = nlp.get_pipe("tagger").labels[0]
    assert shapes(10) == shapes(29) != shapes(45)


@pytest.mark.cpu
def test_a_linear_layer_of_another_family_fills_its_own_rows(checkpoint):
    nlp = build(checkpoint("deberta-v2"), precision="bf16")
    vectors(nlp)
    with OneDnnShapes() as recorder:
        for n_words in range(1, 9):
            nlp("the " * n_words)
    n_rows = {shape[-2] for shape in recorder.shapes if "gelu" not in shape[0] and shape[2:]}
    assert {4, 8, 12} <= n_rows <= SIZES


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("family", ["bert", "mpnet", "modernbert"])
def test_filler_changes_neither_features_nor_dropout(
    checkpoint, family, checkpointing, monkeypatch
):
    def outcome(n_filler):
        monkeypatch.setattr(attention, "filled_size", lambda n: n + n_filler)
        nlp = build(checkpoint(family), dropout=0.3, gradient_checkpointing=checkpointing)
        features = vectors(nlp), vectors(nlp, texts=TEXTS[:1])
        train(nlp, 1)  # The tagger's weights start at zero, and pass no gradient until then.
        nlp.update(examples(nlp), sgd=False)
        gradients = shim_of(nlp).engine.gradients.values()
        gradient = torch.cat([each.to_dense().flatten() for each in gradients])
        return *features, (gradient / gradient.abs().max()).numpy(), torch.rand(3).numpy()

    monkeypatch.setattr(dense, "filled_size", lambda n: n)
    assert all(map(close, outcome(0), outcome(7)))


def saved_bytes(nlp):
    """How much one update keeps for its backward pass, beside the weights themselves."""
    own = {tensor.data_ptr() for tensor in tensors(nlp).values()}
    storages = {}

    def keep(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        nlp.update(examples(nlp), sgd=False)
    return sum(storage.nbytes() for address, storage in storages.items() if address not in own)


@pytest.mark.cpu
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("frozen_layers", [None, 1])
def test_adapters_keep_no_more_than_a_full_copy(bert, frozen_layers, precision):
    def cost(lora_rank):
        settings = {"precision": precision, "frozen_layers": frozen_layers}
        return saved_bytes(build(bert, lora_rank=lora_rank, **settings))

    assert 0 < cost(2) == cost(16) <= cost(None)


@pytest.mark.cpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_an_adapter_that_has_not_learned_changes_no_bit(checkpoint, family, precision):
    nlp = build(checkpoint(family), precision=precision)
    before = vectors(nlp)
    configure(nlp, "transformer", lora_rank=2)
    assert same(vectors(nlp), before)
    train(nlp, 2)
    assert not same(vectors(nlp), before)


def test_adapters_in_frozen_layers_are_never_computed(bert, monkeypatch):
    nlp = build(bert, lora_rank=2, frozen_layers=1)
    train(nlp, 1)
    learning, real = [], dense.linear

    def linear(x, weight, bias, *adapter, **options):
        learning.extend(each.requires_grad for each in adapter)
        return real(x, weight, bias, *adapter, **options)

    monkeypatch.setattr(dense, "linear", linear)
    train(nlp, 1)
    assert learning and all(learning)


def test_filler_rows_stay_finite_where_a_norm_has_no_epsilon(checkpoint):
    nlp = build(checkpoint(layer_norm_eps=0.0))
    weights = shim_of(nlp).engine.contents().weights
    zeros = {name: Weight(0 * each.tensor) for name, each in weights.items() if "bias" in name}
    shim_of(nlp).engine.assign(zeros)  # Rows of zeros would now stay zeros.
    losses = train(nlp, batch=examples(nlp)[:1])
    assert losses[-1]["tagger"] < losses[0]["tagger"]


def test_a_step_keeps_the_optimizers_arrays(bert):
    """New wrappers would form a chain, whose links keep the heap from reusing freed gradients."""
    nlp, optimizer = build(bert), Adam(use_averages=True)
    batch, states = examples(nlp), []
    for _ in range(3):
        nlp.update(batch, sgd=optimizer)
        states.append([dict(each) for each in (optimizer.mom1, optimizer.mom2, optimizer.averages)])
    for before, after in zip(states[1], states[2], strict=True):
        keys = [key for key in before if "layers." in key[1]]
        assert keys and all(after[key] is before[key] for key in keys)


def test_the_first_step_frees_the_loaded_weights_before_adam_allocates(checkpoint, monkeypatch):
    nlp = build(checkpoint())
    engine, name = shim_of(nlp).engine, "layers.0.ffn.output.weight"
    engine.assign({name: Weight(2 * tensors(nlp)[name])})  # No other test's encoder holds this.
    loaded, step, alive = weakref.ref(engine.contents().weights[name]), stepping.step, []

    def watched_step(*arguments):
        alive.append(loaded() is not None)
        step(*arguments)

    monkeypatch.setattr(stepping, "step", watched_step)
    train(nlp, steps=2)  # The tagger starts at zero, so the encoder steps only in the second.
    assert alive == [False]
