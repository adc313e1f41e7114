PYTHON ?= python3
BIN := .venv/bin
REQUIREMENTS := $(wildcard requirements/*.txt)

# Without cached bytecode, every process that a test starts compiles its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo lint servers test test-fleet test-litellm test-clients test-cross-encoder test-oldest bench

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

# Codex, opencode and the Vercel AI SDK through the gateway, with no network but loopback. It needs Linux and Node.js.
NPM_INSTALL := npm install --silent --ignore-scripts --no-audit --no-fund --no-update-notifier --no-package-lock
.tools/clients/installed: tests/gateway/npm/package.json
	mkdir -p $(@D)
	cp $< $(@D)
	cd $(@D) && $(NPM_INSTALL)
	touch $@

test-clients: install .tools/clients/installed
	scripts/offline $(BIN)/pytest --quiet tests/gateway/npm_clients.py

# The local judge, on its real model, which is downloaded once.
test-cross-encoder: install
	$(BIN)/pytest --quiet tests/semantic/with_cross_encoder.py

# Every test again, on the oldest release of each dependency that pyproject.toml allows.
# These libraries of the tests must go back with them, since their newest releases ask for newer ones.
OLDER_WITH_THEM := 'fastapi>=0.133' 'flask>=3' 'opentelemetry-sdk>=1.30' 'pandas>=2.2.2'
test-oldest: servers | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install --quiet --python .venv-oldest/bin/python $(addprefix --requirement ,$(REQUIREMENTS))
	$(BIN)/uv pip install --quiet --python .venv-oldest/bin/python --upgrade --resolution lowest-direct \
		--editable . --requirement pyproject.toml --all-extras $(OLDER_WITH_THEM)
	PATH="$$PATH:$(CURDIR)/$(BIN)" .venv-oldest/bin/python -m pytest --quiet --numprocesses 2

# The peers get an environment of their own. LiteLLM asks for an older tokenizers, which its cache does not use.
# ContextPilot's dependencies would bring an inference stack.
PEERS := $(filter-out %/context.txt,$(wildcard benchmarks/requirements/*.txt))
.venv-bench/installed: pyproject.toml $(REQUIREMENTS) $(PEERS) | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-bench
	$(BIN)/uv pip install --quiet --python .venv-bench/bin/python --editable . \
		$(addprefix --requirement ,$(PEERS) $(REQUIREMENTS)) --override requirements/semantic.txt
	$(BIN)/uv pip install --quiet --python .venv-bench/bin/python --no-deps --requirement benchmarks/requirements/context.txt
	touch $@

# LiteLLM is slow to load and asks for that older tokenizers, so its tests run among the peers.
test-litellm: .venv-bench/installed
	.venv-bench/bin/python -m pytest --quiet tests/integrations/through_litellm.py

# The gateway's peers are programs, each in an environment of its own.
.tools/peers/installed: $(wildcard benchmarks/requirements/gateway/*) | $(BIN)/uv
	for peer in litellm headroom; do \
		$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)/$$peer && \
		$(BIN)/uv pip install --quiet --python $(@D)/$$peer/bin/python \
			--requirement benchmarks/requirements/gateway/$$peer.txt || exit; \
	done
	mkdir -p $(@D)/portkey
	cp benchmarks/requirements/gateway/package.json $(@D)/portkey
	cd $(@D)/portkey && $(NPM_INSTALL)
	touch $@

# DATA=FOLDER adds the benchmarks on public data. ONLY="core fleet" picks some.
GATEWAY_PEERS := $(if $(filter gateway,$(or $(ONLY),gateway)),.tools/peers/installed)
bench: .venv-bench/installed $(GATEWAY_PEERS) servers
	.venv-bench/bin/python benchmarks/run.py $(if $(DATA),--data $(DATA)) $(ONLY)
