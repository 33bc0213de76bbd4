PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-fast test-agents test-platforms test-programs bench soak soak-agents soak-programs lint docs setup micromamba

demo: setup
	@$(BIN)/python -m integration.demo

test: setup integration/node_modules/installed .venv-memoir/installed
	@sh integration/system-packages.sh postgresql chromium curl
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

test-fast: .venv/installed
	$(BIN)/pytest -n 2 --dist worksteal tests --ignore tests/programs $(ARGS)

# In a network namespace of its own, where only loopback exists.
test-agents: setup integration/node_modules/installed integration/agents/node_modules/installed
	@sh integration/system-packages.sh iproute2
	unshare --net --map-root-user sh -c \
		'ip link set lo up && exec $(BIN)/pytest -n 3 --dist worksteal "$$@"' \
		pytest integration/agents/check_agents.py $(ARGS)

test-platforms: setup micromamba
	$(BIN)/pytest integration/platforms.py $(ARGS)

# From a wheel, as users install it. The .pth file adds integration/, after the installed packages.
bench: setup
	@sh integration/system-packages.sh chromium
	$(PYTHON) -m venv --clear .venv-bench
	rm -rf build/lib
	.venv-bench/bin/pip install --quiet --constraint constraints.txt '.[dev,bench]'
	echo '$(CURDIR)' > "$$(echo .venv-bench/lib/*/site-packages)/checkout.pth"
	.venv-bench/bin/python -P -m integration.bench $(ARGS)

# Each soak keeps its state below SOAK_DIR. After any interruption, the same command goes on.
SOAK_DIR ?= /var/tmp/threadline-soak
soak: soak-agents soak-programs

soak-agents: setup integration/node_modules/installed
	$(BIN)/python -m integration.soak agents $(SOAK_DIR)/agents $(ARGS)

soak-programs: setup
	$(BIN)/python -m integration.soak programs $(SOAK_DIR)/programs $(ARGS)

# The link lets mypy find cli/ under the name that it is installed as.
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@mkdir -p build/names && ln -sfn ../../cli build/names/threadline_cli
	MYPYPATH=build/names $(BIN)/mypy -p threadline -p threadline_cli
	MYPYPATH=build/names $(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin -p threadline -p threadline_cli
	$(BIN)/lint-imports --no-logo

docs: .venv/installed
	$(BIN)/python -m tests.reference

setup: .venv/installed
	@sh integration/system-packages.sh tmux git

# Installs all that the tests run, ahead of need.
test-programs: integration/node_modules/installed integration/agents/node_modules/installed .venv-memoir/installed

micromamba:
	@command -v micromamba >/dev/null || { \
		echo "This needs micromamba on the PATH, to install programs from conda-forge." >&2; \
		echo "Install it with your package manager. make test doesn't need it." >&2; exit 1; }

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || sh integration/system-packages.sh python3-venv
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

integration/node_modules/installed: integration/package.json
	@sh integration/system-packages.sh npm
	cd integration && npm install --no-package-lock --no-audit --no-fund --ignore-scripts --silent
	@touch $@

# Qwen and Kimi need a later Node.js than Debian has.
integration/agents/node_modules/installed: integration/agents/package.json | micromamba
	@sh integration/system-packages.sh npm
	cd integration/agents && npm install --no-package-lock --no-audit --no-fund --ignore-scripts --silent
	micromamba create --yes --quiet --prefix $(CURDIR)/integration/agents/node_modules/.node \
		--override-channels --channel conda-forge nodejs=24.16.0
	@touch $@

# Memoir is the user's own program, so it gets an environment of its own.
.venv-memoir/installed: integration/memoir-constraints.txt | .venv/installed
	$(PYTHON) -m venv .venv-memoir
	.venv-memoir/bin/pip install --quiet --constraint $< 'memoir-ai[mcp]'
	@touch $@
