PYTHON ?= python3
BIN := .venv/bin
PIP_OPTIONS := install --quiet --disable-pip-version-check --constraint constraints.txt
PIP_INSTALL := $(BIN)/pip $(PIP_OPTIONS)
FRAMEWORKS := .venv/frameworks
FRAMEWORKS_INSTALL := $(FRAMEWORKS)/bin/pip $(PIP_OPTIONS) --constraint tests/frameworks/constraints.txt
# A file's tests stay on one worker, so that they share its fixtures.
PARALLEL ?= --numprocesses logical --maxprocesses 8 --dist loadfile
# Every process that the tests start would otherwise compile the project again.
unexport PYTHONDONTWRITEBYTECODE
# For each way in, in the long run of the promise's state machine.
STORIES ?= 100
BENCHMARKS ?= rounds processes listeners burst workers pages long_task long_page masking lint imports audit statement evals policy gate neighbours statements streaming recording

.PHONY: install frameworks demo test test-all test-slow test-postgresql lint bench faults pins

install: .venv/.installed

# An isolated build would ignore the pins, so the build backend is installed first.
.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) hatchling editables
	$(PIP_INSTALL) --no-build-isolation --editable '.[dev]'
	touch $@

# The agent frameworks that the tests gate and record are large, and only slow tests use them, so they live apart.
frameworks: $(FRAMEWORKS)/.installed
	tests/frameworks/build_client.sh

$(FRAMEWORKS)/.installed: .venv/.installed $(wildcard tests/frameworks/*.txt) tests/frameworks/package.json
	$(PYTHON) -m venv $(FRAMEWORKS)
	$(FRAMEWORKS_INSTALL) --requirement tests/frameworks/requirements.txt hatchling editables
	$(FRAMEWORKS_INSTALL) --no-build-isolation --editable .
	cp tests/frameworks/package.json $(FRAMEWORKS)
	npm install --prefix $(FRAMEWORKS) --silent --ignore-scripts
	touch $@

demo: install
	$(BIN)/countersign serve --demo

test: install
	$(BIN)/pytest $(PARALLEL) -m 'not slow'

test-all: test test-slow test-postgresql

test-slow: install
	$(BIN)/pytest $(PARALLEL) -m slow

test-postgresql: install
	$(BIN)/python -m tests.on_postgresql $(PARALLEL)

lint: export COUNTERSIGN_HOME := $(CURDIR)/.venv/scratch
lint: export DATABASE_URL :=
lint: export COUNTERSIGN_AGENTS :=
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/countersign makemigrations --check --dry-run

faults: install
	$(BIN)/python -m tests.faults.campaign $(ARGS)
	PROMISE_STORIES=$(STORIES) $(BIN)/pytest -rP -o faulthandler_timeout=0 tests/promise

bench: install
	set -e; for name in $(BENCHMARKS); do $(BIN)/python -m tests.benchmarks.$$name; done

pins: install
	(head -n 1 constraints.txt; $(BIN)/pip freeze --exclude-editable) > .venv/constraints.txt
	mv .venv/constraints.txt constraints.txt
