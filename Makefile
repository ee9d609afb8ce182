PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench faults pins

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/countersign serve --demo

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pins: install
	(head -n 1 constraints.txt; $(BIN)/pip freeze --exclude-editable) > .venv/constraints.txt
	mv .venv/constraints.txt constraints.txt
