"""What a pipeline's package must install beside this one."""

from importlib.metadata import version

from spacy.language import Language

from .layers.transformer import engines_in

EXTRA = "spacy-listeners[transformers]"
"""It brings torch too."""


def state_requirements(nlp: Language) -> None:
    """Name the extra in the pipeline's meta, which `spacy package` reads, only if it is needed."""
    engines = [engine for _, pipe in nlp.components for engine in engines_in(pipe)]
    configs = [engine.snapshot.encoder.config for engine in engines if engine.has_weights]
    stated = nlp.meta.get("requirements", [])
    wanted = [line for line in stated if not line.startswith(EXTRA)]
    if any(config.backend != "packed" for config in configs):
        wanted.append(f"{EXTRA}>={version('spacy-listeners')}")
    if wanted != stated:
        nlp.meta["requirements"] = wanted
