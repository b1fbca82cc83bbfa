"""Finding the teachers, and importing those that are not ours yet."""

from dataclasses import dataclass
from pathlib import Path

from ...encoder.checkpoint import Checkpoint
from ...files import find_pipeline
from ...interop.from_hub import import_model, is_model
from ...interop.importer import import_pipeline, needs_import
from ..manifest import digest_all


@dataclass
class TeacherFiles:
    name: str
    """As the user wrote it."""
    original: Path | None
    """The folder that it names. A Hub id has none."""
    folder: Path
    """Where `spacy.load` finds it."""

    @property
    def identity(self) -> str | None:
        """What a resumed job must find again."""
        return digest_all(self.original) if self.original else Checkpoint(self.name).commit


def find_teacher(name: str, lang: str, scratch: Path) -> TeacherFiles:
    """Another plugin's pipeline, or a Hugging Face model for `lang`, is imported into `scratch`."""
    if is_model(name):
        import_model(name, lang, "auto")[0].to_disk(scratch)
        local = Path(name).expanduser()
        return TeacherFiles(name, local if local.exists() else None, scratch)
    folder = find_pipeline(name)
    if not needs_import(folder):
        return TeacherFiles(name, folder, folder)
    scratch.mkdir()
    import_pipeline(folder, scratch, "auto")
    return TeacherFiles(name, folder, scratch)
