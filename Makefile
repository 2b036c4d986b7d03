PYTHON ?= python3
BIN := .venv/bin
# Packages are installed uncompiled, so Python must be free to keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE
# The oldest Numba that pyproject.toml allows, with the NumPy that it needs, and the tests to run on them.
OLDEST := .venv/oldest
OLDEST_TESTS ?= tests/backend/test_jit.py tests/backend/test_simd.py

.PHONY: demo test test-oldest bench
.PRECIOUS: .venv/has-%

demo: .venv/has-demo
	$(BIN)/python examples/demo.py demo-output

test: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadfile --every-kernel
	$(BIN)/python -m bench.ledger
	$(MAKE) test-oldest

test-oldest: $(OLDEST)/installed
	PYTHONPATH=$(CURDIR)/$(OLDEST) NUMBA_CACHE_DIR=$(CURDIR)/$(OLDEST)/cache \
		$(BIN)/pytest -q -n auto --maxprocesses 8 $(OLDEST_TESTS)

bench: .venv/has-bench
	$(BIN)/python -m bench
	$(BIN)/python -m bench.scaling
	$(BIN)/python -m bench.startup
	$(BIN)/python -m bench --page

.venv/has-%: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --quiet --no-compile --editable ".[$*]"
	touch $@

$(OLDEST)/installed: .venv/has-dev
	rm -rf $(OLDEST)
	$(BIN)/pip install --quiet --quiet --no-compile --target $(OLDEST) \
		$$(sed -n 's/.*"numba>=\([0-9.]*\)".*/numba==\1/p' pyproject.toml)
	touch $@
