PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: test lint format

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

.venv/.train: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) ".[train]"
	touch $@

.venv/.dev: .venv/.train
	$(INSTALL) ".[dev]"
	touch $@
