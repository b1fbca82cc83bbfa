import pytest

from spacy_listeners.encoder.families import FAMILIES, make_config
from spacy_listeners.encoder.options import Options
from spacy_listeners.encoder.runtimes.networks import build_network
from spacy_listeners.encoder.shapes import shapes


@pytest.mark.parametrize("rank", [None, 2])
@pytest.mark.parametrize("width", [32, 128])
@pytest.mark.parametrize("family", FAMILIES)
def test_shapes_are_those_of_the_torch_network(family, width, rank):
    sizes = {"width": width, "intermediate_width": 40, "n_layers": 3, "n_heads": 2, "n_pieces": 50}
    config = make_config(family, **sizes)
    parameters = build_network(config, Options(lora_rank=rank)).named_parameters()
    assert shapes(config, rank) == {name: parameter.shape for name, parameter in parameters}
