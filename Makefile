PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
SCRIPTS := $(wildcard sweeps/*.py)

.PHONY: test test-slow lint figures benchmark

test: $(VENV)/.installed
	$(BIN)/pytest -n 2 --dist worksteal

test-slow: $(VENV)/.installed
	$(BIN)/pytest -n 2 --dist worksteal -m slow

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

# To run a single script: make figures SCRIPTS=sweeps/paper.py
# To include the law firm study: make figures LAZEGA=DIRECTORY
figures: $(VENV)/.installed
	set -e; for script in $(SCRIPTS); do MPLBACKEND=agg $(BIN)/python $$script; done

benchmark: $(VENV)/.installed
	$(BIN)/pip install --quiet -e ".[benchmark]"
	$(BIN)/python -m tests.benchmarks

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -e ".[dev]"
	touch $@
