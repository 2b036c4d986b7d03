PYTHON ?= python3
BIN := .venv/bin
# Packages are installed uncompiled, so Python must be free to keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test bench
.PRECIOUS: .venv/has-%

demo: .venv/has-demo
	$(BIN)/python examples/demo.py demo-output

test: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadfile --every-kernel
	$(BIN)/python -m bench.ledger

bench: .venv/has-bench
	$(BIN)/python -m bench
	$(BIN)/python -m bench.scaling
	$(BIN)/python -m bench.startup
	$(BIN)/python -m bench --page

.venv/has-%: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --quiet --no-compile --editable ".[$*]"
	touch $@
