"""Control over fine-tuning."""

import pytest
import spacy
import torch
from spacy.training.initialize import init_nlp
from spacy.training.loop import train as train_loop
from spacy.util import fix_random_seed
from thinc.api import SGD, Adam, RAdam

from spacy_listeners import ListenersError, configure, replace_listeners

from ..support.cached import build, trained
from ..support.commands import training_config
from ..support.observing import annotations, close, same, snapshot_of, tensors, vectors, weights
from ..support.pipelines import TEXTS, examples, listener
from ..support.steps import adam, reload, train


def changed(before, after):
    return {name for name in after if not torch.equal(before[name], after[name])}


def parts(names):
    return {name[:8] for name in names}


@pytest.mark.parametrize("owner", ["transformer", "tagger"])
@pytest.mark.parametrize(
    ("n_frozen", "learning"), [(0, {"layers.0", "layers.1"}), (1, {"layers.1"}), (2, set())]
)
def test_frozen_layers(bert, owner, n_frozen, learning, on_torch):
    nlp = build(bert, tok2vec=listener("ScalarWeighting"), frozen_layers=n_frozen)
    if owner == "tagger":
        replace_listeners(nlp, "tagger")
    before, optimizer = tensors(nlp, owner), adam(use_averages=True)
    in_graph = []
    for layer in snapshot_of(nlp, owner).encoder.torch_runtime.network.layers:
        layer.register_forward_hook(lambda _, __, output: in_graph.append(output[0].requires_grad))
    train(nlp, sgd=optimizer)
    assert in_graph[:2] == [i >= n_frozen for i in range(2)]
    assert parts(changed(before, tensors(nlp, owner))) == learning
    for state in (optimizer.mom1, optimizer.averages):
        assert parts(name for _, name in state if "." in name) == learning


@pytest.mark.parametrize(("family", "n_frozen"), [("bert", 3), ("albert", 1)])
def test_frozen_layers_must_fit_the_model(checkpoint, family, n_frozen):
    with pytest.raises(ListenersError, match=r"has 2 layers.*Write one of \[0, (1, )?2\]"):
        build(checkpoint(family), frozen_layers=n_frozen)


@pytest.mark.parametrize("make", [Adam, RAdam, SGD])
def test_learn_rate_factor_and_layer_decay(bert, make):
    def step(**settings):
        nlp = trained(bert, dropout=0.0)
        configure(nlp, "transformer", **settings)
        before = tensors(nlp)
        train(nlp, 1, make(0.1))
        head = nlp.get_pipe("tagger").model.get_ref("softmax").get_param("W")
        return {name: tensor - before[name] for name, tensor in tensors(nlp).items()}, head

    (plain, plain_head), (scaled, head) = step(), step(learn_rate_factor=0.5, layer_decay=0.2)
    assert same(head, plain_head)
    factors = {"layers.1": 0.5, "layers.0": 0.1, "embeddin": 0.02}
    for name, change in plain.items():
        assert change.abs().max() > 1e-4
        assert close(scaled[name], factors[name[:8]] * change, 1e-6)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_lora_trains_only_its_adapters_and_merges(bert, precision, tmp_path):
    nlp = trained(bert, ["tagger", "parser"], precision=precision)
    rounding = 1e-4 if precision == "fp32" else 0.3
    start, parsed = vectors(nlp), vectors(nlp, "parser")
    replace_listeners(nlp, "tagger", lora_rank=4)
    assert close(vectors(nlp), start, rounding)
    before = tensors(nlp, "tagger")
    losses = train(nlp, 10, exclude=["parser"])
    assert losses[-1]["tagger"] < losses[0]["tagger"]
    assert changed(before, tensors(nlp, "tagger")) == set(before) - set(tensors(nlp))
    tuned = vectors(nlp)
    assert not close(tuned, start, 0.5)

    loaded = reload(nlp, tmp_path / "adapters")
    assert same(vectors(loaded), tuned)
    for name, tensor in tensors(loaded).items():
        assert tensors(loaded, "tagger")[name].data_ptr() == tensor.data_ptr()

    configure(nlp, "tagger", lora_rank=None)
    at_load = {"components.tagger.model.tok2vec.lora_rank": None}
    for merged in (
        reload(nlp, tmp_path / "merged"),
        spacy.load(tmp_path / "adapters", config=at_load),
    ):
        assert set(tensors(merged, "tagger")) == set(tensors(merged))
        assert close(vectors(merged), tuned, rounding)
        assert same(vectors(merged, "parser"), parsed)


def test_new_adapters_get_new_optimizer_state(bert):
    nlp, optimizer = build(bert, lora_rank=4), adam(use_averages=True)
    for ranks in ([8], [None, 8]):
        train(nlp, sgd=optimizer)
        for rank in ranks:
            configure(nlp, "transformer", lora_rank=rank)
        merged = vectors(nlp)
        with nlp.use_params(optimizer.averages):
            assert same(vectors(nlp), merged)


def test_adapters_on_a_frozen_copy_are_refused(bert):
    nlp = build(bert, frozen=True)
    with pytest.raises(ListenersError, match="never learn.*frozen=False"):
        replace_listeners(nlp, "tagger", lora_rank=4)
    replace_listeners(nlp, "tagger", lora_rank=4, frozen=False)


def test_unfreezing_what_is_not_frozen(bert, tmp_path):
    callback = {"@callbacks": "spacy-listeners.unfreeze.v1", "steps": {"transformer": 2}}
    with pytest.raises(ListenersError, match="isn't frozen"):
        train_loop(init_nlp(training_config(tmp_path, build(bert), before_update=callback)))


def test_lora_on_a_shared_encoder_with_frozen_layers(bert):
    nlp = build(bert, lora_rank=2, frozen_layers=1)
    before = tensors(nlp)
    train(nlp)
    assert changed(before, tensors(nlp)) == {n for n in before if "layers.1" in n and "lora" in n}
    tuned = vectors(nlp)
    replace_listeners(nlp, "tagger", lora_rank=8)
    assert close(vectors(nlp), tuned, 1e-4)


@pytest.mark.parametrize("settings", [{}, {"lora_rank": 2}, {"precision": "bf16"}])
def test_gradient_checkpointing_keeps_less_and_learns_the_same(bert, settings):
    def run(checkpointing):
        nlp = build(bert, ["tagger", "senter"], gradient_checkpointing=checkpointing, **settings)
        kept, doc = [], nlp(TEXTS[0])
        fix_random_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
            for _ in range(3):
                nlp.update(examples(nlp), exclude=["senter"])
                # A prediction between the forward and the backward pass.
                nlp.get_pipe("tagger")(doc[:2].as_doc())
        return weights(nlp), sum(tensor.nbytes for tensor in kept)

    (plain, plain_bytes), (checkpointed, n_bytes) = run(False), run(True)
    assert same(checkpointed, plain)
    assert n_bytes < plain_bytes / 3


def test_unfreezing_at_a_step(bert, tmp_path):
    nlp = build(bert, ["tagger", "senter"], frozen=True)
    replace_listeners(nlp, "senter", frozen=False, frozen_layers=1)
    steps = {"transformer": 2, "senter": 4}
    callback = {"@callbacks": "spacy-listeners.unfreeze.v1", "steps": steps}

    def learned(max_steps):
        config = training_config(tmp_path, nlp, before_update=callback, max_steps=max_steps)
        result, _ = train_loop(init_nlp(config))
        assert result.config["components"]["transformer"]["model"]["frozen"]
        return [len(parts(changed(tensors(nlp), tensors(result, name)))) for name in steps]

    assert [learned(max_steps) for max_steps in (1, 2, 3, 4)] == [[0, 1], [3, 1], [3, 1], [3, 3]]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("transformer", "in `frozen_components`"),
        ("tagger", "no encoder of its own"),
        ("x", "has: "),
    ],
)
def test_unfreezing_what_cannot_be(bert, name, message, tmp_path):
    callback = {"@callbacks": "spacy-listeners.unfreeze.v1", "steps": {name: 1000}}
    options = {"before_update": callback, "frozen_components": ["transformer"]}
    with pytest.raises(ListenersError, match=message):
        train_loop(init_nlp(training_config(tmp_path, build(bert), **options)))


@pytest.mark.parametrize("settings", [{}, {"lora_rank": 4}])
def test_adding_a_head_from_a_config_leaves_the_parser_alone(bert, settings, tmp_path):
    source = trained(bert, ["parser"])
    source.to_disk(tmp_path / "source")
    sourced = {name: {"source": str(tmp_path / "source")} for name in source.pipe_names}
    config = training_config(
        tmp_path, build(bert, ["parser", "tagger"]), sourced, frozen_components=["parser"]
    )
    components = {"transformer": {"frozen": True}, "tagger": settings}
    callback = {"@callbacks": "spacy-listeners.configure.v1", "components": components}
    config["initialize"]["after_init"] = callback
    (tmp_path / "out").mkdir()
    nlp = spacy.load(train_loop(init_nlp(config), tmp_path / "out")[1])
    assert same(vectors(nlp, "parser"), vectors(source, "parser"))
    assert not close(vectors(nlp), vectors(nlp, "parser"), 0.01)
    assert any("lora" in name for name in tensors(nlp, "tagger")) == bool(settings)
    before = weights(nlp, "tagger")
    nlp.initialize(lambda: examples(nlp))
    assert same(weights(nlp, "tagger"), before)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rank": 4}, "no setting 'rank'.*lora_rank"),
        ({"lora_rank": 0}, "`lora_rank` is 0"),
        ({"frozen": "no"}, "true or false"),
        ({"layer_decay": 2}, "from 0 to 1"),
        ({"lora_rank": 2, "window": 1000}, "at most 64"),
    ],
)
def test_bad_settings_change_nothing(bert, settings, message):
    nlp = trained(bert)
    expected, saved = annotations(nlp), nlp.to_bytes()
    for function, name in [(replace_listeners, "tagger"), (configure, "transformer")]:
        with pytest.raises(ListenersError, match=message):
            function(nlp, name, **settings)
    assert nlp.to_bytes() == saved
    assert annotations(nlp) == expected
