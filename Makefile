# uv finds the Python of .python-version, or downloads it. Where uv is missing, it is installed under .tools.
UV := $(or $(shell command -v uv),.tools/bin/uv)
BIN := .venv/bin
PYTEST := pytest -n auto --maxprocesses 8 --dist worksteal
NEWEST := 3.15
# TensorFlow, ONNX Runtime and h5py have no build for the newest Python.
NEWEST_EXTRAS := --extra torch --extra jax --extra ml-dtypes --extra parquet --extra gguf --extra netcdf --extra orbax --extra fleet

# repro-audit would audit an active virtual environment, and not the ones made here.
unexport VIRTUAL_ENV
# The tests start thousands of processes, and each would compile this package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: audit test test-slow test-long test-newest lint

audit: .venv/installed
	$(BIN)/repro-audit run --profile deterministic

test: .venv/installed
	$(BIN)/$(PYTEST) -m "not (medium or slow)"

test-slow: .venv/installed
	$(BIN)/$(PYTEST) -m "(medium or slow) and not long"

test-long: .venv/installed
	$(BIN)/$(PYTEST) -m long

test-newest: .venv-newest/installed
	.venv-newest/bin/$(PYTEST) -m "not slow"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The arguments are the Python version and what to install beside the package and the test libraries.
define install
	@$(UV) venv --quiet --clear --python $(1) $(@D) 2>/dev/null \
	    || { echo "Install Python $(1): uv could not find or download it." >&2; exit 1; }
	$(UV) pip install --quiet --compile-bytecode --python $(@D) --editable . -r pyproject.toml --group test $(2)
	@touch $@
endef

.venv/installed: pyproject.toml .python-version | $(UV)
	$(call install,$(shell cat .python-version),--all-extras --group lint)

.venv-newest/installed: pyproject.toml | $(UV)
	$(call install,$(NEWEST),$(NEWEST_EXTRAS))

# Outside this folder, pyenv's python3 does not depend on .python-version.
.tools/bin/uv:
	@cd / && python3 -m venv "$(CURDIR)/.tools" >/dev/null 2>&1 && "$(CURDIR)/.tools/bin/pip" install --quiet uv \
	    || { echo "Install uv, or a python3 that has venv and pip." >&2; exit 1; }
