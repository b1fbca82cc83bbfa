"""spaCy's private lists of a pipeline's components, for changing them while other threads run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from spacy.language import Language


@contextmanager
def adding(nlp: Language, name: str, factory: str, config: dict[str, Any]) -> Iterator[Any]:
    """Build a component, and put it into the pipeline only if the block succeeds.

    It takes the place of any component of that name in one step. `add_pipe` would show it before
    it has weights, and `replace_pipe` would leave a moment without it.
    """
    old_config = nlp._pipe_configs.get(name)
    try:
        component = nlp.create_pipe(factory, name, config=config)
        yield component
    except BaseException:
        if old_config is None:
            nlp._pipe_configs.pop(name, None)
        else:
            nlp._pipe_configs[name] = old_config
        raise
    nlp._pipe_meta[name] = nlp.get_factory_meta(factory)
    if name in nlp.component_names:
        nlp._components[nlp.component_names.index(name)] = name, component
    else:
        nlp._components.append((name, component))
    nlp._link_components()
