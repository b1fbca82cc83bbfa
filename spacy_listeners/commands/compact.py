"""Writing a pipeline with each distinct tensor once."""

from pathlib import Path

from spacy.language import Language

from ..engine.engine import Engine
from ..engine.saving import TENSORS_FILE, Base, in_int8, relative_to
from ..errors import ListenersError
from ..files import write_file
from ..heads import dense
from ..listeners.configure import configure
from ..listeners.layers.transformer import engines_in, nodes_of
from ..listeners.saving import as_saved


def owners(nlp: Language) -> dict[str, list[Engine]]:
    """The components that hold encoders, each with its engines."""
    found = {name: engines for name, pipe in nlp.components if (engines := engines_in(pipe))}
    if not found:
        raise ListenersError(
            "The pipeline has no spacy-listeners encoder. If it has another plugin's, run "
            "`listeners import` first."
        )
    return found


def round_to_int8(nlp: Language) -> None:
    """Have every encoder and our token heads predict in int8, and keep only that form."""
    for name, engines in owners(nlp).items():
        configure(nlp, name, precision="int8")
        for engine in engines:
            if contents := engine.contents():
                engine.restore(in_int8(contents))
    for _, pipe in nlp.components:
        dense.store_in("int8", nodes_of(pipe))


def write_compact(nlp: Language, folder: Path) -> None:
    """As `nlp.to_disk`, but the encoders' tensors go into one file that all of them refer to."""
    with as_saved(nlp):
        engines = [engine for each in owners(nlp).values() for engine in each]
        base = Base.of(filter(None, map(Engine.contents, engines)))
        with relative_to(base):
            nlp.to_disk(folder)
    write_file(folder / TENSORS_FILE, base.to_chunks())
