PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints-dev.txt

.PHONY: demo test lint wheel-test benchmark limits

demo: .venv/installed
	$(BIN)/python demo/run.py

test: .venv/installed
	$(BIN)/python -m pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Users get the newest dependencies, which the development tools may be holding back in .venv.
wheel-test: .venv/installed
	set -e; tmp=$$(mktemp -d); trap 'rm -rf "$$tmp"' EXIT; \
	$(BIN)/python -m build --outdir "$$tmp" . > /dev/null; \
	$(PYTHON) -m venv "$$tmp/env"; \
	"$$tmp/env/bin/pip" install --quiet --constraint constraints-dev.txt "$$tmp"/*.whl; \
	cp -r demo "$$tmp"; cd "$$tmp"; env/bin/python demo/run.py

benchmark: .venv/installed
	$(PIP) spacy-transformers==2.0.3
	$(BIN)/python benchmarks/sentences.py

limits: .venv/installed
	$(BIN)/python -m benchmarks.limits

.venv/installed: setup.cfg constraints-dev.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable '.[dev]'
	touch $@
