"""One encoder layer, with a short way through it for prediction."""

from collections.abc import Callable

from curated_transformers.layers import EncoderLayer
from torch import Tensor

from ...compat.forks import cached_property
from .attention import Packing


class Layer(EncoderLayer):
    """Maps `[1, rows, width]` to the same shape. The second result, a decoder's cache, is `None`.

    Prediction computes exactly what `EncoderLayer` does, but calls the parts directly. For one
    sentence, going through torch's nested modules takes about a tenth of the time.
    """

    @cached_property
    def _parts(self) -> tuple[Callable[..., Tensor], ...]:
        attention = self.mha.input, self.mha.attention_scorer, self.mha.output
        feed_forward = self.ffn.intermediate, self.ffn.activation, self.ffn.output
        modules = (
            *(self.attn_input_layer_norm, *attention, self.attn_residual_layer_norm),
            *(self.ffn_input_layer_norm, *feed_forward, self.ffn_residual_layer_norm),
        )
        return tuple(module.forward for module in modules)

    def forward(self, input: Tensor, attention_mask: Packing) -> tuple[Tensor, None]:
        if self.training:
            return super().forward(input, attention_mask)
        norm_before, project, attend, output, norm_after = self._parts[:5]
        stacked = project(norm_before(input)).view(1, input.shape[1], 3, -1, self.mha.head_width)
        query, key, value = stacked.permute(2, 0, 3, 1, 4).unbind()
        attended = attend(
            query=query, key=key, value=value, attention_mask=attention_mask, use_causal_mask=False
        )
        hidden = norm_after(input + output(attended.transpose(1, 2).flatten(2)))
        norm_before, widen, gate, output, norm_after = self._parts[5:]
        return norm_after(hidden + output(gate(widen(norm_before(hidden))))), None
