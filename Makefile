PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PROTOC := .venv-protoc

.PHONY: install demo test lint protos check-protos faults soak peers bench

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	test -d $(VENV) || $(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and \
		'FedTaste needs Python 3.11 or newer: name one, as in make PYTHON=python3.12')"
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

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-protos: $(PROTOC)/installed
	$(PROTOC)/bin/python scripts/generate_protos.py --check

faults: install
	FAULTS=200 $(BIN)/pytest tests/services/test_durability.py -k seeded_faults

soak: install
	$(BIN)/python benchmarks/soak.py

protos: $(PROTOC)/installed
	$(PROTOC)/bin/python scripts/generate_protos.py

.venv-flower/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet flwr==1.42.0
	touch $@

# OpenFGL borrows our torch and PyG, so that both sides use the same. Installing ogb without its
# dependencies leaves out its update check.
.venv-openfgl/installed: | install
	$(PYTHON) -m venv $(@D)
	$(BIN)/python -c "import site; print(*site.getsitepackages())" \
		> "$$($(@D)/bin/python -c 'import site; print(site.getsitepackages()[0])')/borrowed.pth"
	$(@D)/bin/pip install --quiet pandas six scikit-network pymetis munkres
	$(@D)/bin/pip install --quiet --no-deps openfgl-lib==1.1.0 ogb==1.3.6
	touch $@

peers: .venv-flower/installed .venv-openfgl/installed

bench: install peers
	$(BIN)/python benchmarks/run.py $(if $(ONLY),--only $(ONLY))
