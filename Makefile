PYTHON ?= python3
BIN := .venv/bin
# The system's uv if there is one; otherwise one that is installed into .uv/.
UV := $(shell uv --version >/dev/null 2>&1 && echo uv || echo .uv/bin/uv)
LOCAL_UV := $(filter .uv/%,$(UV))
INSTALL := $(UV) pip install --python .venv --only-binary :all: --compile-bytecode \
	--constraint requirements.lock --editable .

.PHONY: demo test lint lint-python lint-web benchmark gpu lock install install-dev

demo: install
	$(BIN)/pointproof demo

test: install-dev
	$(BIN)/pytest --numprocesses 3 --dist loadgroup $(PYTEST_FLAGS)

lint: lint-python lint-web

lint-python: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The only target that needs Node.js. `npm run format` applies the safe fixes.
lint-web: node_modules/.installed
	npm run --silent lint

benchmark: install
	$(INSTALL) --group benchmarks
	$(BIN)/python -m benchmarks.speed $(BENCHMARK_FLAGS)

# Uses the machine's own Python (3.12 or later), CUDA build of torch and other libraries. Downloads nothing.
gpu:
	$(PYTHON) -m pip install --quiet --no-index --no-deps --no-build-isolation --ignore-requires-python \
		--editable .
	$(PYTHON) -m benchmarks.gpu $(BENCHMARK_FLAGS)

# Keeps the versions that are locked. LOCK_FLAGS=--upgrade takes the latest releases.
lock: | $(LOCAL_UV)
	$(UV) pip compile --quiet --universal --only-binary :all: --no-annotate --custom-compile-command 'make lock' \
		pyproject.toml --all-extras --group dev --group benchmarks \
		--output-file requirements.lock $(LOCK_FLAGS)

install: .venv/.installed
install-dev: .venv/.installed-dev

.venv/.installed: .venv/.created pyproject.toml requirements.lock | $(LOCAL_UV)
	$(INSTALL)
	@touch $@

.venv/.installed-dev: .venv/.installed | $(LOCAL_UV)
	$(INSTALL) --editable '.[formats]' --group dev
	@touch $@

node_modules/.installed: package.json package-lock.json
	npm ci --engine-strict --ignore-scripts --no-audit --no-fund
	@touch $@

# uv finds the interpreter that .python-version names, or downloads it.
.venv/.created: .python-version | $(LOCAL_UV)
	$(UV) venv --allow-existing .venv
	@touch $@

# Outside the checkout, because pyenv refuses to run any Python here until it has the one in .python-version.
.uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --only-binary :all: uv
