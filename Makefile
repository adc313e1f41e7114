PYTHON ?= python3
BIN := .venv/bin
REQUIREMENTS := $(wildcard requirements/*.txt)

# Without cached bytecode, every process that a test starts compiles its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo lint servers test test-fleet

install: .venv/installed

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/installed: pyproject.toml $(REQUIREMENTS) | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable . $(addprefix --requirement ,$(REQUIREMENTS))
	touch $@

demo: | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable .
	$(BIN)/useby demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

servers:
	scripts/install-server redis
	scripts/install-server postgres
	scripts/install-server chromium

test: lint servers
	$(BIN)/pytest --quiet --numprocesses 2

# The store's tests again on Sentinel, Cluster, Redis 7 and Valkey, and the failovers.
test-fleet: install
	$(BIN)/pytest --quiet tests/fleet/failovers.py
	TEST_TOPOLOGY=sentinel $(BIN)/pytest --quiet -k redis
	TEST_TOPOLOGY=cluster $(BIN)/pytest --quiet -k redis
	TEST_REDIS=redis7 $(BIN)/pytest --quiet tests/fleet
	TEST_REDIS=valkey $(BIN)/pytest --quiet tests/fleet
	TEST_REDIS=valkey $(BIN)/pytest --quiet tests/fleet/failovers.py
