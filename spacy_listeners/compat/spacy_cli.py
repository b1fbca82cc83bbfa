"""The private helpers behind `--code` and config overrides in spaCy's own commands.

Using them makes these options behave in our commands just as they do in `spacy train`.
"""

from spacy.cli._util import import_code, parse_config_overrides

__all__ = ["import_code", "parse_config_overrides"]
