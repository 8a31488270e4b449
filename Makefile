PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
OLDEST_VENV ?= .venv-oldest
PARALLEL_PYTEST = $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

# Tests start many Pythons, and each would byte-compile all that it imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test fuzz test-oldest test-gpu test-frameworks lint clean

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

test: $(VENV)/.installed-dev
	$(PARALLEL_PYTEST)

# Several hundred random programs from fixed seeds. A failure or a crash is reported with its seed.
fuzz: $(VENV)/.installed-dev
	$(PARALLEL_PYTEST) tests/many_random_programs.py

# The same tests, in an environment of their own that has the lowest version of each dependency.
test-oldest:
	$(MAKE) test VENV=$(OLDEST_VENV) CONSTRAINTS=$(OLDEST_VENV)/oldest.txt

# Needs an NVIDIA GPU. PyTorch is only a rival in the benchmark, and this release uses the same CUDA as the extra.
test-gpu: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[cuda]' 'torch==2.9.*'
	$(BIN)/pytest -q tests/gpu --gpu
	$(BIN)/python benchmarks/gpu.py

# PyTorch and JAX are large, so `make test` skips their tests unless this has installed them.
test-frameworks: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[jax,torch]'
	$(PARALLEL_PYTEST) tests/gradients tests/test_examples.py -k 'torch or jax or attention'

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV) $(OLDEST_VENV) build dist *.egg-info

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tcomp needs Python 3.11 or later; set PYTHON")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

# The tests import little of these large packages, and byte-compiling them whole takes a minute.
$(VENV)/.installed-dev: pyproject.toml $(CONSTRAINTS) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.[dev]' $(CONSTRAINTS:%=--constraint %)
	@touch $@ $(VENV)/.installed

$(VENV)/oldest.txt: pyproject.toml .ci/oldest_versions.py | $(BIN)/pip
	$(BIN)/python .ci/oldest_versions.py > $@
