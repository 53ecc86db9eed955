PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
TEAM := results/quickstart/latest
SHOWN := results/demo

.PHONY: demo test lint format bench

demo: .venv/.train
	$(BIN)/rllib train file experiments/quickstart.yaml
	$(BIN)/rllib evaluate $(TEAM) --epsilon 0.05 --video $(SHOWN)/team.gif
	$(BIN)/rllib explain $(TEAM) --figures $(SHOWN)/figures --out $(SHOWN)/report.html

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: .venv/.dev
	$(BIN)/python benchmarks/collect_game.py
	$(BIN)/python benchmarks/tracking_game.py
	$(BIN)/python -m benchmarks.encoder
	$(BIN)/python -m benchmarks.training
	$(BIN)/python -m benchmarks.spread
	$(BIN)/python -m benchmarks.release

.venv/.train: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) ".[train]"
	touch $@

.venv/.dev: .venv/.train
	$(INSTALL) ".[dev]"
	touch $@
