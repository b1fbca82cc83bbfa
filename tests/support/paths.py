from pathlib import Path

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures"
OLD = {path.name.split(".")[0]: path for path in sorted(FIXTURES.glob("spacy-*/*.tar.xz"))}
"""Archives of tiny pipelines that the other plugins saved."""
WEB_TRF = ROOT / ".models/en_core_web_trf/en_core_web_trf-3.8.0"
"""`make test-all` installs it."""
