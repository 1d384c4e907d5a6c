PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: demo test test-gpu lint docs benchmark

demo: .venv/package
	$(BIN)/hf-selection audit examples/tickets --out demo-audit
	$(BIN)/hf-selection curate hf_selection/sample --out demo-output --regenerate google-t5/t5-small --learning-rate 3e-4

test: .venv/dev
	CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 PYTHONPATH=tests $(BIN)/pytest --numprocesses 2

test-gpu: .venv/dev
	$(BIN)/pytest tests/gpu

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/dev
	$(BIN)/mkdocs build

benchmark: .venv/benchmarks
	$(BIN)/python benchmarks/run.py

# uv installs torch in a fifth of pip's time.
$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/package: setup.cfg | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

.venv/dev .venv/benchmarks: .venv/%: setup.cfg | $(BIN)/uv
	$(INSTALL) --editable '.[$*]'
	touch $@ .venv/package
