# Each target sets up what it needs in a virtual environment. Pass options in ARGS: make test ARGS="-k scan"
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Each core runs a worker, so BLAS's own threads would only spin.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto

.PHONY: packaging demo test test-interpreter test-quick generate docs lint bench clean

demo: $(VENV)/extra-demo
	$(BIN)/python examples/digits.py $(ARGS)

test: $(VENV)/extra-test
	$(PYTEST) $(ARGS)

# The tests that depend on the interpreter: its bytecode, syntax, reference counts, scalars and threads.
test-interpreter: $(VENV)/extra-test
	$(PYTEST) tests/array tests/capture tests/core tests/process tests/transforms/jit \
		tests/transforms/regions tests/transforms/test_generated_python.py tests/test_releases.py $(ARGS)

test-quick: $(VENV)/extra-test
	$(PYTEST) --sample 10 $(ARGS)

generate: $(VENV)/extra-test
	$(BIN)/python -m scripts.api_page
	$(BIN)/python -m scripts.coverage_page

docs: $(VENV)/extra-docs
	$(BIN)/python -m mkdocs build --strict $(ARGS)

lint: $(VENV)/extra-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy fad
	$(BIN)/lint-imports

bench: $(VENV)/extra-bench
	$(BIN)/python -m benchmarks $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.loops)

packaging: $(VENV)/extra-dev
	$(BIN)/python scripts/check_packaging.py

clean:
	rm -rf $(VENV) build dist *.egg-info .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fad needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv $(VENV)

# An empty file records that an extra is installed.
$(VENV)/extra-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@
