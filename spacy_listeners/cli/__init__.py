"""`python -m spacy listeners`. Every spaCy command imports this, so the work is imported late."""

import typer
from spacy.cli import app as spacy_app

from .annotate import annotate
from .common import OVERRIDES, with_plain_errors
from .compact import compact
from .convert import convert
from .distill import distill
from .evaluate import evaluate
from .export import export
from .import_ import import_
from .init import init
from .inspect import inspect
from .merge import merge
from .pieces import pieces
from .replace import replace
from .train import train

app = typer.Typer(
    name="listeners",
    help="Commands for pipelines with a spacy-listeners encoder.",
    no_args_is_help=True,
)
app.command("init")(with_plain_errors(init))
app.command("convert")(with_plain_errors(convert))
app.command("evaluate", context_settings=OVERRIDES)(with_plain_errors(evaluate))
app.command("replace", context_settings=OVERRIDES)(with_plain_errors(replace))
app.command("merge")(with_plain_errors(merge))
app.command("compact", context_settings=OVERRIDES)(with_plain_errors(compact))
app.command("inspect", context_settings=OVERRIDES)(with_plain_errors(inspect))
app.command("pieces")(with_plain_errors(pieces))
app.command("import")(with_plain_errors(import_))
app.command("export", context_settings=OVERRIDES)(with_plain_errors(export))
app.command("annotate", context_settings=OVERRIDES)(
    with_plain_errors(annotate, "Run the same command to resume a job, or to start a file over.")
)
app.command("train", context_settings=OVERRIDES)(
    with_plain_errors(train, "Add --resume to go on from the last checkpoint in --output.")
)
app.command("distill")(with_plain_errors(distill, "Run the same command to resume."))
spacy_app.add_typer(app)
