"""The two torch networks that a config can describe.

The *packed* one runs a built-in family on windows that lie end to end. The *padded* one runs any
other family as a `transformers` model, on batches of windows of similar length.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from ...errors import ListenersError
from ..config import EncoderConfig
from ..modules.attention import Packing
from ..modules.blocks import Embeddings, PackedLayer
from ..modules.dense import Projection
from ..modules.rows import fill
from ..options import Options


class Network(nn.Module):
    """An encoder's modules. Their parameters have only shapes, until weights are put in."""

    def forward(
        self, ids: Tensor, lengths: Sequence[int], states: Tensor | None, start: int
    ) -> Iterator[Tensor]:
        """Yield `[pieces, width]` at each height above `start`: see `Runtime.run`."""
        raise NotImplementedError

    def dense_layers(self) -> dict[str, Projection]:
        """The linear layers that have a precision and can take an adapter, by name."""
        return {
            name: module for name, module in self.named_modules() if isinstance(module, Projection)
        }


class SkipInit(TorchFunctionMode):
    """A context in which new modules draw no initial values.

    Drawing values, even on the meta device, makes torch import its compiler, which is slow.
    """

    def __torch_function__(self, func, types, args=(), kwargs=None):  # type: ignore[no-untyped-def]
        if getattr(func, "__module__", None) == "torch.nn.init":
            return None
        return func(*args, **(kwargs or {}))


@contextmanager
def in_training(module: nn.Module) -> Iterator[None]:
    """Put the module in training mode for the block.

    Gradient checkpointing repeats a pass later, when a prediction may have changed the mode.
    """
    if module.training:
        yield
        return
    try:
        module.train()
        yield
    finally:
        module.eval()


class PackedNetwork(Network):
    """The embeddings and layers of a built-in family.

    checkpointing: Keep only each layer's input in training, and compute the rest again.
    """

    def __init__(self, config: EncoderConfig, checkpointing: bool) -> None:
        super().__init__()
        self.config = config
        self.checkpointing = checkpointing
        with torch.device("meta"), SkipInit():
            self.embeddings = Embeddings(config)
            self.layers = nn.ModuleList(PackedLayer(config, i) for i in range(config.n_groups))

    def forward(
        self, ids: Tensor, lengths: Sequence[int], states: Tensor | None, start: int
    ) -> Iterator[Tensor]:
        config = self.config
        packing = Packing(lengths, ids.device)
        packing.bias = self.embeddings.distance_bias(packing.longest, ids.device)
        if states is None:
            positions = packing.positions[: len(ids)] + config.first_position
            # ALBERT's projection stays in fp32: in bf16, its unfilled rows would reach oneDNN.
            with torch.autocast(ids.device.type, enabled=False) if self.training else nullcontext():
                states = self.embeddings(ids, positions)
            yield states
        hidden = fill(states, packing.n_rows)
        for i in range(max(start, 0), config.n_layers):
            layer = self.layers[i * config.n_groups // config.n_layers]
            if self.training and self.checkpointing:
                hidden = checkpoint(_train, layer, hidden, packing, use_reentrant=False)
            else:
                hidden = layer(hidden, packing)
            yield hidden[: packing.n_pieces]


def _train(layer: nn.Module, hidden: Tensor, packing: Packing) -> Tensor:
    """Run one layer with dropout, on `[rows, width]`."""
    with in_training(layer):
        return layer(hidden, packing)


SHORTEST_SHARE = {"padded": 0.75, "unpadded": 1.0}
"""For each backend, the shortest window in a batch as a share of the longest."""


def import_transformers(family: object) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise ListenersError(
            f"The model family {family!r} runs through the transformers package. Install "
            "the `transformers` extra: pip install 'spacy-listeners[transformers]'"
        ) from error
    if not isinstance(family, str) or family not in transformers.CONFIG_MAPPING:
        raise ListenersError(
            f"The model family {family!r} is not known to transformers {transformers.__version__}, "
            "and a checkpoint's own code is never run. Check `model_type` in its config.json, or "
            "upgrade transformers."
        )
    return transformers


class _FloatProjection(Projection):
    """A linear layer that may multiply in half precision, but always returns fp32.

    Under autocast as a whole, some models' own code mixes number formats and fails, as DeBERTa's
    and X-MOD's does. So autocast is on only within these layers.
    """

    autocast: torch.dtype | None = None
    """The 16-bit format that training multiplies in, or `None` for fp32."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, self.autocast, self.training and bool(self.autocast)):
            return super().forward(x).float()


class PaddedNetwork(Network):
    def __init__(self, config: EncoderConfig, checkpointing: bool, dropout: float | None) -> None:
        super().__init__()
        transformers = import_transformers(config.family)
        hf = dict(config.hf)
        if dropout is not None:
            hf |= {key: dropout for key in hf if "dropout" in key and type(hf[key]) is float}
        hf_config = transformers.CONFIG_MAPPING[config.family].from_dict(hf)
        # The meta device would lose the model's buffers, and unwritten weights take no memory.
        # Some models draw random numbers despite `SkipInit`, so the generator's state is restored.
        with SkipInit(), torch.random.fork_rng(devices=[]):
            self.model = transformers.AutoModel.from_config(hf_config, trust_remote_code=False)
        with torch.device("meta"), SkipInit():
            for name, module in list(self.named_modules()):
                if type(module) is nn.Linear and any(map(str.isdigit, name.split("."))):
                    sizes = module.in_features, module.out_features
                    self.set_submodule(name, _FloatProjection(*sizes, module.bias is not None))
        if checkpointing:
            contexts = {"context_fn": lambda: (nullcontext(), in_training(self))}
            self.model.gradient_checkpointing_enable({"use_reentrant": False, **contexts})
        self.shortest_share = SHORTEST_SHARE[config.backend]

    def forward(
        self, ids: Tensor, lengths: Sequence[int], states: Tensor | None, start: int
    ) -> Iterator[Tensor]:
        """A `transformers` model cannot start in the middle, so this always starts from the ids."""
        batches: list[list[Tensor]] = []
        for window in ids.split(list(lengths)):
            if not batches or len(window) < self.shortest_share * len(batches[-1][0]):
                batches.append([])
            batches[-1].append(window)
        device = ids.device.type
        if self.training:
            dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
            for dense in self.modules():
                if isinstance(dense, _FloatProjection):
                    dense.autocast = dtype
        with torch.autocast(device, enabled=False):
            outputs = [_run(self.model, batch)[start + 1 :] for batch in batches]
        for layer in zip(*outputs, strict=True):
            yield torch.cat(layer)


def _run(model: Any, windows: Sequence[Tensor]) -> list[Tensor]:
    ids = pad_sequence(list(windows), batch_first=True, padding_value=-1)
    real = ids >= 0
    ids = ids.where(real, getattr(model.config, "pad_token_id", None) or 0)
    output = model(ids, attention_mask=real.long(), output_hidden_states=True, return_dict=True)
    return [layer[real] for layer in (*output.hidden_states[:-1], output.last_hidden_state)]


def build_network(config: EncoderConfig, options: Options) -> Network:
    """A network without weights, for the backend that the config names."""
    network: Network
    if config.backend == "packed":
        if options.dropout is not None:
            config = config.with_dropout(options.dropout)
        network = PackedNetwork(config, options.gradient_checkpointing)
    elif config.backend in SHORTEST_SHARE:
        network = PaddedNetwork(config, options.gradient_checkpointing, options.dropout)
    else:
        raise ListenersError(
            f"The saved encoder needs the backend {config.backend!r}. Upgrade spacy-listeners."
        )
    if options.lora_rank is not None:
        for layer in network.dense_layers().values():
            layer.add_adapter(options.lora_rank)
    return network.eval()


@lru_cache(16)
def shapes(config: EncoderConfig, lora_rank: int | None = None) -> Mapping[str, tuple[int, ...]]:
    """The name and shape of each weight that such an encoder has."""
    network = build_network(config, Options(lora_rank=lora_rank))
    return {name: tuple(parameter.shape) for name, parameter in network.named_parameters()}


def random_tensors(config: EncoderConfig) -> dict[str, Tensor]:
    """Fresh weights, drawn as for BERT."""

    def draw(name: str, shape: tuple[int, ...]) -> Tensor:
        if len(shape) == 2:
            return torch.randn(shape) * 0.02
        return torch.zeros(shape) if name.endswith("bias") else torch.ones(shape)

    return {name: draw(name, shape) for name, shape in shapes(config).items()}
