PYTHON ?= python3
BIN := .venv/bin
REQUIREMENTS := $(wildcard requirements/*.txt)

# Without cached bytecode, every process that a test starts compiles its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo lint test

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

test: lint
	$(BIN)/pytest --quiet --numprocesses 2
