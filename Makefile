PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --no-compile
COMPILE := $(BIN)/python -m compileall -qq -j0 .venv/lib  # pip would do this on one core
LOCK := $(BIN)/uv pip compile --quiet --universal --no-header --no-annotate pyproject.toml

.PHONY: help install demo test check sdk chaos simulate benchmark compare lock servers

help: ## List these targets
	@sed -n 's/^\([a-z]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "make %-10s %s\n", $$1, $$2}'

install: .venv/.dev ## Install ctxmesh and its development tools into .venv

demo: servers ## Watch a workflow and a team run, on servers of their own
	@$(BIN)/ctxmesh demo

test: install servers ## Run the tests; ARGS go to pytest
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

check: install ## Lint, check types and imports, and look for drift
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --quiet tests/test_drift.py

sdk: install ## Install ctxmesh-sdk in bare environments, and try it there
	.ci/sdk

chaos: install servers ## Break things under load, and check that every run still ends right
	$(BIN)/python -m tests.chaos $(ARGS)

simulate: install ## Run the engine and the worker under seeded faults, with no server
	$(BIN)/python -m tests.simulation $(ARGS)

benchmark: install servers ## Measure speed and memory
	$(BIN)/python -m benchmarks $(ARGS)

compare: install servers ## Measure against Temporal and LangGraph; needs `temporal` on the PATH
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements-dev.txt -r pyproject.toml --extra peers
	$(BIN)/python -m benchmarks.peers $(ARGS)

lock: install ## Pin the dependencies again after a change to pyproject.toml; ARGS=--upgrade takes the newest
	$(LOCK) --output-file requirements.txt $(ARGS)
	$(LOCK) --output-file requirements-dev.txt --extra dev --constraint requirements.txt $(ARGS)

# Finds PostgreSQL and Redis or fetches them with conda; failing that, runs the system's package manager.
servers: .venv/.runtime
	@command=$$($(BIN)/python -m apps.devtools.stack.programs) && \
	if [ -n "$$command" ]; then echo "$$command"; DEBIAN_FRONTEND=noninteractive sh -c "$$command"; fi

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: set PYTHON.")'
	$(PYTHON) -m venv .venv

.venv/.runtime: requirements.txt pyproject.toml | $(BIN)/pip
	$(PIP) --requirement requirements.txt
	$(PIP) --editable .
	-@$(COMPILE)
	@touch $@

.venv/.dev: requirements-dev.txt .venv/.runtime
	$(PIP) --requirement requirements-dev.txt
	-@$(COMPILE)
	@touch $@
