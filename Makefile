PYTHON ?= python3
VENV ?= .venv
BENCH ?= benchmarks
BIN := $(VENV)/bin

.PHONY: demo test test-peers proof lint docs bench

demo: $(VENV)/.installed
	$(BIN)/python examples/larger_than_memory.py

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2

test-peers: $(VENV)/.installed-peers
	$(BIN)/python -m pytest -n 2 tests/peers

proof: $(VENV)/.installed-dev
	$(BIN)/python -m tests.proof.differential
	$(BIN)/python -m tests.proof.fuzz
	$(BIN)/python -m tests.proof.kills

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-docs
	$(BIN)/python -m sphinx --fail-on-warning --fresh-env --quiet docs site

bench: $(VENV)/.installed-dev .venv-peers/.installed
	$(BIN)/python -m $(BENCH) --peers .venv-peers/bin/python $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

# Installs the extra that the name ends in.
$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[$*]"
	touch $@ $(VENV)/.installed

.venv-peers/.installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet -r $<
	touch $@
