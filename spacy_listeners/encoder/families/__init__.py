"""The model families, by the `model_type` of their Hugging Face config."""

from ...errors import ListenersError
from . import albert, bert, roberta
from .family import Family

FAMILIES = {
    "albert": albert.FAMILY,
    "bert": bert.FAMILY,
    "camembert": roberta.FAMILY,
    "roberta": roberta.FAMILY,
    "xlm-roberta": roberta.FAMILY,
}


def get_family(name: object) -> Family:
    if not isinstance(name, str) or name not in FAMILIES:
        raise ListenersError(
            f"The model family {name!r} is not supported. Use one of: {', '.join(FAMILIES)}."
        )
    return FAMILIES[name]
