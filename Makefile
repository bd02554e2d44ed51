PYTHON ?= python3
VENV ?= .venv
DEVICE ?= cuda
BIN := $(VENV)/bin

.PHONY: demo test test-bounds test-kernels check-gpu

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: $(VENV)/.installed
	$(BIN)/python examples/make_payments.py build/demo
	$(BIN)/farflung detect build/demo/payments.csv --top 5
	$(BIN)/farflung fit build/demo/payments.csv --method solving-set --top 50 -o build/demo/payments.farflung
	$(BIN)/farflung predict build/demo/payments.farflung build/demo/today.csv

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/farflung compile
	$(BIN)/python -m pytest --quiet --numprocesses 2 --dist loadfile

KERNEL_TESTS := $(BIN)/python -m pytest --quiet --numprocesses 2 --dist loadfile \
	tests/test_exactness.py tests/test_neighborhood_methods.py tests/test_solving_sets.py tests/test_cases.py \
	tests/test_bulk_search.py tests/test_one_row.py tests/test_long_lists.py \
	tests/test_searcher.py tests/test_sparse.py tests/test_mapped_metrics.py \
	tests/test_learned.py tests/test_daily.py tests/test_gpu.py

test-bounds: $(VENV)/.installed-dev
	NUMBA_BOUNDSCHECK=1 $(KERNEL_TESTS)

test-kernels: test-bounds
	NUMBA_CPU_NAME=generic $(KERNEL_TESTS)
ifeq ($(shell uname -m),x86_64)
	NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt $(KERNEL_TESTS)
endif

$(VENV)/.installed-gpu: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[gpu]" hypothesis pytest
	touch $@

# The exactness tests on a real GPU, and then the benchmark, which checks its own results too.
check-gpu: $(VENV)/.installed-gpu
	FARFLUNG_TEST_DEVICE=$(DEVICE) $(BIN)/python -m pytest --quiet --exitfirst tests/test_gpu.py
	$(BIN)/python benchmarks/gpu.py --device $(DEVICE) $(if $(ROWS),--rows $(ROWS))
