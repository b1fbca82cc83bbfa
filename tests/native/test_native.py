"""The native runtime.

`make native-test` runs a lone copy of this file under sanitizers, so it can use neither the other
test modules nor `conftest.py`. Importing torch is too slow there: only tests named for it do so.
"""

import copy
import json
import math
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import numpy
import pytest
from numpy.testing import assert_array_equal

from spacy_listeners.compat import cores
from spacy_listeners.encoder.config import EncoderConfig
from spacy_listeners.encoder.encoder import Encoder
from spacy_listeners.encoder.families import FAMILIES
from spacy_listeners.encoder.options import Options
from spacy_listeners.encoder.runtimes import native
from spacy_listeners.encoder.runtimes.native import NativeRuntime
from spacy_listeners.encoder.shapes import attention_of, shapes
from spacy_listeners.encoder.weights import lora
from spacy_listeners.encoder.weights.quantized import dequantize, is_quantized, quantize
from spacy_listeners.encoder.weights.weight import Weight
from spacy_listeners.errors import ListenersError
from spacy_listeners.native import extension, structs

SEEDS = range(6)
ACTIVATIONS = {
    "gelu": lambda x: x / 2 * (1 + numpy.vectorize(math.erf)(x / 2**0.5)),
    "gelu_new": lambda x: x / 2 * (1 + numpy.tanh((2 / math.pi) ** 0.5 * (x + 0.044715 * x**3))),
    "relu": lambda x: x.clip(0),
    "silu": lambda x: x / (1 + numpy.exp(-x)),
}


@pytest.fixture(params=extension.KERNELS)
def kernel(request, monkeypatch):
    monkeypatch.setenv(extension.VARIABLE, request.param)


@pytest.fixture(params=["int8", "fp32"])
def precision(request):
    return request.param


@pytest.fixture
def set_threads(monkeypatch):
    """Makes even the smallest batch use this many threads."""
    monkeypatch.setattr(native, "MIN_STEP_SIZE", 1)
    return lambda n: monkeypatch.setattr(native, "thread_limit", lambda: n)


def make_case(seed, min_width=1, rank=None, **sizes):
    """A random encoder of odd sizes, and windows for it. Every third is a ModernBERT."""
    rng = numpy.random.default_rng(seed)
    n_heads, n_groups = int(rng.integers(1, 5)), int(rng.integers(1, 3))
    width = n_heads * int(rng.integers(-(-min_width // n_heads), min_width + 20))
    fields = {
        "family": "electra",
        "hf_json": "{}",
        "width": width,
        "embedding_width": int(rng.choice([width, rng.integers(min_width, 200)])),
        "intermediate_width": int(rng.integers(min_width, 200)),
        "n_layers": n_groups * int(rng.integers(1, 3)),
        "n_groups": n_groups,
        "n_heads": n_heads,
        "n_pieces": 50,
        "n_positions": 72,
        "n_types": int(rng.integers(3)),
        "first_position": int(rng.integers(3)),
        "activation": list(ACTIVATIONS)[seed % 4],
        "layer_norm_eps": 1e-5,
    }
    if seed % 3 == 2:
        hf = {"norm_bias": seed == 5, "local_attention": int(rng.integers(1, 30))}
        fields |= dict.fromkeys(["width", "embedding_width"], width + width % (2 * n_heads))
        fields |= {"family": "modernbert", "hf_json": json.dumps(hf), "n_layers": 2, "n_groups": 2}
    config = EncoderConfig(**fields | sizes)
    weights = {}
    for name, shape in shapes(config, int(rng.choice([0, 3])) if rank is None else rank).items():
        is_thin = len(shape) == 1 or name.endswith("lora_up")
        spread = 0.2 if is_thin else 1 if "_embeddings" in name else shape[1] ** -0.5
        weights[name] = Weight(rng.normal("norm.weight" in name, spread, shape).astype("f"))
    lengths = [config.max_window, *sorted(rng.integers(2, 40, rng.integers(25)))[::-1], 1, 0]
    return config, weights, [rng.integers(config.n_pieces, size=n) for n in lengths]


def reference(config, weights, ids):
    """One window's states at each height, in float64."""
    w = {name: weight.array.astype(float) for name, weight in weights.items()}
    places = numpy.arange(len(ids))

    def linear(name, x):
        adapter = w[f"{name}.lora_up"] @ w[f"{name}.lora_down"] if f"{name}.lora_up" in w else 0
        return x @ (w[f"{name}.weight"] + adapter).T + w.get(f"{name}.bias", 0)

    def norm(name, x):
        if f"{name}_layer_norm.weight" not in w:
            return x
        x = (x - x.mean(1)[:, None]) / (x.var(1)[:, None] + config.layer_norm_eps) ** 0.5
        return x * w[f"{name}_layer_norm.weight"] + w.get(f"{name}_layer_norm.bias", 0)

    def attend(i, qkv):
        query, key, value = qkv.reshape(len(ids), 3, config.n_heads, -1).transpose(1, 2, 0, 3)
        reach, half = None, query.shape[2] // 2
        if config.family == "modernbert":
            base, reach = attention_of(config, i)
            turns = numpy.exp(1j * places[:, None] / base ** (numpy.arange(half) / half))
            query, key = ((x[..., :half] + 1j * x[..., half:]) * turns for x in (query, key))
        scores = numpy.exp((query @ key.conj().swapaxes(1, 2)).real / value.shape[2] ** 0.5)
        scores *= reach is None or abs(places - places[:, None]) <= reach
        return (scores / scores.sum(2)[..., None] @ value).swapaxes(0, 1).reshape(len(ids), -1)

    x = w["embeddings.piece_embeddings.weight"][ids]
    if "embeddings.position_embeddings.weight" in w:
        x += w["embeddings.position_embeddings.weight"][config.first_position + places]
    x = norm("embeddings.embed_output", x + w.get("embeddings.type_embeddings.weight", [0])[0])
    states = [linear("embeddings.projection", x) if x.shape[1] != config.width else x]
    for i in range(config.n_layers):
        x, layer = states[-1], f"layers.{i * config.n_groups // config.n_layers}"
        mixed = attend(i, linear(f"{layer}.mha.input", norm(f"{layer}.attn_input", x)))
        x = norm(f"{layer}.attn_residual", x + linear(f"{layer}.mha.output", mixed))
        wide = linear(f"{layer}.ffn.intermediate", norm(f"{layer}.ffn_input", x))
        inner, gate = numpy.hsplit(wide, [config.intermediate_width])
        inner = ACTIVATIONS[config.activation](inner) * (gate if gate.size else 1)
        states.append(norm(f"{layer}.ffn_residual", x + linear(f"{layer}.ffn.output", inner)))
    return numpy.stack(states)


def encode(encoder, windows):
    """`[heights, pieces, width]`"""
    ids, stops = numpy.concatenate(windows), range(encoder.config.n_layers + 1)
    return numpy.stack(encoder.run(ids, list(map(len, windows)), None, -1, stops))


def worst_error(actual, expected):
    """Of any piece at any height, relative to that vector's length."""
    return (
        numpy.linalg.norm(actual - expected, axis=-1) / numpy.linalg.norm(expected, axis=-1)
    ).max()


def changed(weights, name, value, where=...):
    array = weights[name].array.copy()
    array[where] = value
    return weights | {name: Weight(array)}


def test_the_extension_is_built():
    assert "plain" in extension.KERNELS, extension.why_no_kernel()


@pytest.mark.parametrize("fault", ["missing", "broken", "other structs", "other source"])
def test_an_extension_that_cannot_be_trusted_is_not_used(fault, monkeypatch, tmp_path):
    error = ModuleNotFoundError() if fault == "missing" else ImportError("undefined symbol")
    if fault in ("missing", "broken"):
        monkeypatch.setattr(extension, "import_module", Mock(side_effect=error))
    elif fault == "other structs":
        monkeypatch.setattr(extension, "Layer", type("Layer", (structs.Norm,), {}))
    else:
        shutil.copytree(extension.FOLDER / "c", tmp_path / "c")
        (tmp_path / "c/forward.c").write_text("")
        monkeypatch.setattr(extension, "FOLDER", tmp_path)
    module, problem = extension.load()
    assert module is None
    assert {"missing": "isn't built", "broken": "undefined symbol"}.get(fault, "other") in problem


@pytest.mark.parametrize("seed", SEEDS)
def test_output_is_close_to_float_arithmetic(kernel, precision, seed):
    config, weights, windows = make_case(seed, min_width=16)
    windows = [*windows[:3], windows[-2]]
    rounded = dequantize(quantize(weights, config)) if precision == "int8" else weights
    expected = numpy.concatenate([reference(config, rounded, w) for w in windows if len(w)], 1)
    actual = encode(NativeRuntime(config, weights, precision), windows)
    assert worst_error(actual, expected) < (0.05 if precision == "int8" else 1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_output_depends_on_neither_batch_nor_threads_nor_stages(kernel, seed, set_threads):
    config, weights, windows = make_case(seed)
    encoder = NativeRuntime(config, weights, "int8" if seed % 2 else "fp32")
    set_threads(1)
    alone = numpy.concatenate([encode(encoder, [ids]) for ids in windows], 1)
    assert numpy.isfinite(alone).all()
    for n_threads in (1, 2, 3, 7):
        set_threads(n_threads)
        assert_array_equal(encode(encoder, windows), alone)
        start = (seed + n_threads) % config.n_layers
        states, lengths = alone[start].copy(), list(map(len, windows))
        (top,) = encoder.run(numpy.concatenate(windows), lengths, states, start, [config.n_layers])
        assert_array_equal(top, alone[-1])
        assert_array_equal(states, alone[start])
    if encoder.precision == "int8":
        stored = NativeRuntime(config, quantize(weights, config), "int8")
        assert_array_equal(encode(stored, windows), alone)


def test_int8_rounds_only_the_top_layers_of_a_modernbert(kernel):
    config, weights, windows = make_case(2, min_width=16, n_layers=4, n_groups=4)
    exact = encode(NativeRuntime(config, weights, "fp32"), windows)
    actual = encode(NativeRuntime(config, weights, "int8"), windows)
    assert_array_equal(actual[:4], exact[:4])
    assert 1e-4 < worst_error(actual[4], exact[4]) < 0.05
    # Earlier releases stored every layer in int8.
    whole = encode(NativeRuntime(config, quantize(weights), "int8"), windows)
    assert 1e-4 < worst_error(whole[1], exact[1]) < 0.05


def test_a_long_window_and_the_smallest_sizes(kernel, precision, set_threads):
    sizes = {"n_heads": 1, "width": 1, "embedding_width": 1, "intermediate_width": 1}
    for case in (make_case(0, **sizes), make_case(1, n_positions=601, n_layers=1, n_groups=1)):
        config, weights, windows = case
        set_threads(5)
        actual = encode(NativeRuntime(config, weights, precision), windows[:1])
        assert worst_error(actual, reference(config, weights, windows[0])) < 0.1


def test_outliers_leave_the_other_values_their_precision(kernel):
    sizes = {"width": 96, "embedding_width": 96, "n_heads": 2, "n_layers": 1, "n_groups": 1}
    config, weights, windows = make_case(0, rank=0, **sizes)
    outliers, norms = [5, 70], ["embeddings.embed_output", "layers.0.attn_residual"]
    for norm, reader in zip(norms, ["mha.input", "ffn.intermediate"], strict=True):
        weights = changed(weights, f"{norm}_layer_norm.bias", [300, -150], outliers)
        weights = changed(weights, f"layers.0.{reader}.weight", 0.004, (..., outliers))
    for writer in ("mha", "ffn"):  # These take the outliers out of the residual again.
        weights = changed(weights, f"layers.0.{writer}.output.bias", [-300, 150], outliers)
    expected = reference(config, dequantize(quantize(weights)), windows[0])
    assert worst_error(encode(NativeRuntime(config, weights, "int8"), windows[:1]), expected) < 0.03


def test_an_empty_batch():
    config, weights, _ = make_case(0)
    (states,) = NativeRuntime(config, weights, "int8").run(numpy.zeros(0, int), [], None, -1, [1])
    assert states.shape == (0, config.width)


def test_adapters_share_the_panels_and_start_at_no_change(kernel):
    config, weights, windows = make_case(2, min_width=16, rank=4)
    base = NativeRuntime(config, {n: w for n, w in weights.items() if "lora" not in n}, "int8")
    for name in [name for name in weights if name.endswith("lora_up")]:
        weights = changed(weights, name, 0)
    adapted = NativeRuntime(config, weights, "int8")
    assert encode(adapted, windows).tobytes() == encode(base, windows).tobytes()
    assert adapted._layer(0).qkv.panels == base._layer(0).qkv.panels


def test_equal_int8_values_keep_their_own_scales():
    config, weights, windows = make_case(3, min_width=16)
    first = quantize(weights)
    second = changed(first, "layers.0.ffn.output.scales", 0.01)
    encode(NativeRuntime(config, first, "int8"), windows)
    unshared = {name: Weight(weight.array) for name, weight in second.items()}
    assert_array_equal(
        *(encode(NativeRuntime(config, w, "int8"), windows) for w in (second, unshared))
    )


@pytest.mark.parametrize(
    ("activation", "value"), [("gelu", math.nan), ("silu", math.inf), ("relu", -math.inf)]
)
def test_weights_that_are_not_finite_show(kernel, precision, activation, value):
    sizes = {"activation": activation, "n_layers": 1, "n_groups": 1, "first_position": 0}
    config, weights, _ = make_case(4, min_width=8, rank=2, **sizes)
    for name, weight in weights.items():
        rows = [0, config.width, 2 * config.width] if "mha.input" in name else [0]
        for row in rows[: 1 if "lora_down" in name else 3]:
            broken = changed(weights, name, value, (row, 0)[: len(weight.shape)])
            states = encode(NativeRuntime(config, broken, precision), [numpy.array([0, 1, 2])])
            assert not numpy.isfinite(states[-1]).all(), name


def test_any_floats_in_the_stored_form_are_safe(kernel):
    config, weights, windows = make_case(5)
    rng = numpy.random.default_rng(0)
    garbage = {
        name: Weight(numpy.frombuffer(rng.bytes(w.nbytes), "f").reshape(w.shape))
        if w.dtype == "float32"
        else w
        for name, w in quantize(weights).items()
    }
    assert not numpy.isfinite(encode(NativeRuntime(config, garbage, "int8"), windows)).all()


@pytest.mark.parametrize("pair", [(127, 2), (-1, -128)])
def test_int8_weights_that_avx2_would_saturate_are_refused_at_load(pair):
    config, weights, _ = make_case(0, min_width=8)
    stored = changed(quantize(weights), "layers.0.mha.output.weight", pair, (3, slice(4, 6)))
    with pytest.raises(ListenersError, match="damaged.*mha.output.weight has neighbours"):
        Encoder(config, stored, Options(lora_rank=lora.rank_of(stored)), "cpu")


@pytest.mark.parametrize("stored", [False, True])
def test_a_missing_or_misshapen_weight_is_refused(stored):
    config, weights, windows = make_case(6, min_width=8, rank=2, n_types=2, n_layers=1, n_groups=1)
    weights = quantize(weights) if stored else weights
    for name, weight in weights.items():
        without = {other: w for other, w in weights.items() if other != name}
        short, wide = Weight(weight.array[:-1]), Weight(weight.array.astype(float))
        for damaged in (without, without | {name: short}, without | {name: wide}):
            fresh = {other: Weight(w.array) for other, w in damaged.items()}
            with pytest.raises(ListenersError, match="damaged"):
                encode(NativeRuntime(config, fresh, "int8"), windows[-2:])


@pytest.mark.parametrize(
    ("ids", "lengths", "rows", "start", "stops"),
    [
        ([1, 50], [2], None, -1, [1]),
        ([1, -1], [2], None, -1, [1]),
        ([1, 1], [3], None, -1, [1]),
        ([1, 1], [3, -1], None, -1, [1]),
        ([1] * 73, [73], None, -1, [1]),
        ([1], [1], None, -1, [9]),
        ([1], [1], None, -1, [1, 0]),
        ([1], [1], None, 0, [1]),
        ([1], [1], 1, -2, [1]),
        ([1], [1], 1, 1, [1]),
        ([1, 1], [2], 1, 0, [1]),
    ],
)
def test_a_bad_call_is_refused(ids, lengths, rows, start, stops):
    config, weights, _ = make_case(0)
    states = rows and numpy.zeros((rows, config.width), numpy.float32)
    with pytest.raises(ListenersError, match="was asked to run"):
        NativeRuntime(config, weights, "int8").run(numpy.array(ids), lengths, states, start, stops)


def test_many_python_threads_share_one_runtime(set_threads):
    config, weights, windows = make_case(7)
    set_threads(3)
    encoder = NativeRuntime(config, weights, "int8")
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda n: encode(encoder, windows[: 1 + n % 4]), range(40)))
    expected = encode(encoder, windows)
    for result in results:
        assert_array_equal(result, expected[:, : result.shape[1]])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_it_survives_fork_and_copying(set_threads):
    config, weights, windows = make_case(8)
    set_threads(3)
    encoder = NativeRuntime(config, weights, "int8")
    expected = encode(encoder, windows)
    if not (child := os.fork()):
        try:
            os._exit(int((encode(encoder, windows) != expected).any()))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert_array_equal(encode(copy.deepcopy(encoder), windows), expected)


def test_threads_follow_the_users_settings(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(get_num_threads=lambda: 3))
    assert native.thread_limit() == 3
    monkeypatch.delitem(sys.modules, "torch")
    assert native.thread_limit() == 5
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert native.thread_limit() == cores.n_cores()


def test_choosing_a_kernel(monkeypatch):
    monkeypatch.setenv(extension.VARIABLE, "plain")
    assert native.kernel_name() == "plain"
    monkeypatch.setenv(extension.VARIABLE, "none")
    assert native.kernel_name() is None
    monkeypatch.setenv(extension.VARIABLE, "sse")
    with pytest.raises(ListenersError, match="use one of: .*plain"):
        native.kernel_name()
    monkeypatch.delenv(extension.VARIABLE)
    monkeypatch.setattr(extension, "KERNELS", {"plain": extension.KERNELS["plain"]})
    for has_torch, expected in ((True, None), (False, "plain")):
        monkeypatch.setattr(extension, "has_torch", Mock(return_value=has_torch))
        assert native.kernel_name() == expected


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_the_stored_form(seed):
    _, weights, _ = make_case(seed)
    weights = changed(weights, "layers.0.mha.input.weight", 0, 0)
    stored = quantize(weights)
    assert is_quantized(stored) and not is_quantized(weights)
    assert quantize(stored) == stored
    restored = dequantize(stored)
    assert list(restored) == list(weights)
    for name, weight in weights.items():
        if stored[name] is not weight:
            values = stored[name].array.astype(int)
            assert abs(values).max() <= 127
            assert abs(values[:, :-1:2] + values[:, 1::2]).max(initial=0) <= 128
            scales = stored[name.replace(".weight", ".scales")].array[:, None]
            assert (abs(restored[name].array - weight.array) <= 0.501 * scales).all()


def test_the_stored_form_has_fixed_values():
    rows = numpy.array([[127, -127, 0.5], [100, 154, 3], [math.inf, 1, 1]], numpy.float32)
    stored = quantize({"dense.weight": Weight(rows)})
    assert stored["dense.weight"].array.tolist() == [[127, -127, 0], [50, 77, 2], [0, 0, 0]]
    assert_array_equal(stored["dense.scales"].array, [1, 2, math.nan])


def test_it_imports_neither_torch_nor_spacy():
    code = (
        f"import sys, {native.__name__}; print(*{{'torch', 'spacy', 'thinc'}} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


@pytest.mark.parametrize("family", sorted(FAMILIES))
def test_each_family_agrees_with_torch(family):
    import torch

    from spacy_listeners.encoder.families import make_config
    from spacy_listeners.encoder.runtimes.networks import build_network
    from spacy_listeners.encoder.runtimes.on_torch import TorchRuntime

    sizes = {"width": 32, "intermediate_width": 40, "n_layers": 2, "n_heads": 2}
    config = make_config(family, n_pieces=50, n_positions=160, **sizes)
    weights = {}
    for name, parameter in build_network(config, Options()).named_parameters():
        mean, spread = "norm.weight" in name, 2 if "attention_bias" in name else 0.15
        weights[name] = Weight(mean + spread * torch.randn(parameter.shape))
    on_torch = TorchRuntime(config, weights, Options(precision="fp32"), "cpu", [])
    ids = torch.randint(50, (157,)).numpy()
    with torch.no_grad():
        expected = torch.stack(on_torch.run(ids, [150, 7], None, -1, [0, 1, 2])).numpy()
    for precision, tolerance in (("fp32", 1e-5), ("int8", 0.05)):
        actual = encode(NativeRuntime(config, weights, precision), numpy.split(ids, [150]))
        assert worst_error(actual, expected[:, :157]) < tolerance
