PYTHON ?= python3
BIN := .venv/bin

.PHONY: audit test test-slow lint

audit: .venv/installed
	$(BIN)/repro-audit run --profile deterministic

test: .venv/installed
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

test-slow: .venv/installed
	$(BIN)/pytest -n 2 --dist loadfile -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[test,lint]"
	touch $@
