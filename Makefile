PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench bench-gpu onnx

demo: $(VENV)/.demo
	$(BIN)/python examples/digits/demo.py

# Many tests start a process, which would compile the source again where Python may not write bytecode.
test: $(VENV)/.dev
	$(BIN)/python -m compileall -q dsl typeclasses
	$(BIN)/python -m pytest -q -n auto

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# All of ONNX's conformance suite. `make test` runs a fixed part of it.
onnx: $(VENV)/.dev
	$(BIN)/python -m tests.onnx.conformance

bench: $(VENV)/.demo
	$(BIN)/python -m benchmarks

# It needs JAX for CUDA. TORCH is a Python that has PyTorch, if this one does not.
bench-gpu: $(VENV)/.demo
	$(BIN)/python -m benchmarks.gpu $(if $(TORCH),--torch $(TORCH))

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra, so that the demo does not wait for the test tools.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
