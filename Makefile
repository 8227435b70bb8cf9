PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PROTOC := .venv-protoc

.PHONY: install demo test lint protos faults soak bench

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

# The oldest toolchain that we support, in a venv of its own because it pins an old protobuf.
$(PROTOC)/installed:
	$(PYTHON) -m venv $(PROTOC)
	$(PROTOC)/bin/pip install --quiet grpcio-tools==1.71.0
	touch $@

demo: install
	$(BIN)/fedtaste simulate

test: lint
	$(BIN)/pytest

lint: install $(PROTOC)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(PROTOC)/bin/python scripts/generate_protos.py --check

faults: install
	FAULTS=200 $(BIN)/pytest tests/services/test_durability.py -k seeded_faults

soak: install
	$(BIN)/python benchmarks/soak.py

protos: $(PROTOC)/installed
	$(PROTOC)/bin/python scripts/generate_protos.py
