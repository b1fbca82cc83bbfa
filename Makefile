PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints-dev.txt
AVX2 := ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2 SPACY_LISTENERS_KERNEL=avx2

.PHONY: demo test test-avx2 test-all gpu-check lint wheel-test native-test limits

demo: .venv/installed
	$(BIN)/python demo/run.py

# Tiny encoders gain nothing from threads, so each core gets a process.
test: .venv/installed
	HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1 $(BIN)/python -m pytest -m "not hub and not slow" -n 2 --dist loadfile

# The tests that depend on the CPU, with every library held to AVX2: no AVX-512, VNNI or bf16.
test-avx2: .venv/installed
	HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1 $(AVX2) $(BIN)/python -m pytest -m "cpu and not hub" -n 2

test-all: test test-avx2 .models/en_core_web_trf
	$(BIN)/python -m pytest -m "hub or slow"

# This needs torch's CUDA build and CuPy, so it runs in the environment of $(PYTHON).
gpu-check:
	HF_HUB_OFFLINE=1 $(PYTHON) -m benchmarks.device
	HF_HUB_OFFLINE=1 $(PYTHON) -m pytest tests/encoder/test_devices.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs the Debian packages in tests/native/packages.txt. With wine, it runs the Windows build too.
native-test: .venv/installed
	tests/native/run.sh $(BIN)/python

wheel-test: .venv/installed
	tests/wheel.sh $(BIN)/python

include benchmarks/figures.mk

limits: .venv/installed
	$(BIN)/python -m benchmarks.limits

# This peer needs an older transformers, and its training fails on NumPy 2.4.
.venv-curated/installed: constraints-dev.txt
	$(PYTHON) -m venv .venv-curated
	.venv-curated/bin/pip install --quiet --constraint constraints-dev.txt \
		psutil spacy spacy-curated-transformers==0.3.1 'transformers<5' 'numpy<2.4'
	touch $@

# spaCy's own pipelines, for the slow tests and the benchmarks.
.models/en_core_web_trf:
	micromamba create --yes --quiet --prefix ./.models --no-deps --channel conda-forge \
		spacy-model-en_core_web_trf=3.8.0 spacy-model-en_core_web_sm=3.8.0

.venv/installed: setup.cfg setup.py constraints-dev.txt $(wildcard spacy_listeners/native/c/*)
	$(PYTHON) -m venv .venv
	$(PIP) --editable '.[dev]'
	touch $@
