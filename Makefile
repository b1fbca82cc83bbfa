PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints-dev.txt

.PHONY: demo test lint benchmark limits

demo: .venv/installed
	$(BIN)/python demo/run.py

test: .venv/installed
	$(BIN)/python -m pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/installed
	$(PIP) spacy-transformers==2.0.3
	$(BIN)/python benchmarks/sentences.py

limits: .venv/installed
	$(BIN)/python -m benchmarks.limits

.venv/installed: setup.cfg constraints-dev.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable '.[dev]'
	touch $@
