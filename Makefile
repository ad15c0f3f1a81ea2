PYTHON ?= python3
VENV ?= .venv
PIP = $(VENV)/bin/python -m pip install --quiet --constraint constraints.txt
PYTEST = $(VENV)/bin/python -m pytest --numprocesses logical --maxprocesses 4 --dist worksteal

.PHONY: demo test quick lint wheel docs bench bench-env

demo: $(VENV)/.base
	$(VENV)/bin/pnp demo

test: $(VENV)/.dev
	$(PYTEST)

quick: $(VENV)/.dev
	$(PYTEST) -m 'not slow'

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

wheel: $(VENV)/.dev
	rm -rf dist
	$(VENV)/bin/python -m build --quiet
	PYTHON=$(PYTHON) .ci/wheel dist/*.whl

docs: $(VENV)/.base
	$(VENV)/bin/python docs/settings.py

bench: bench-env
	$(VENV)/bin/python benchmarks/everything.py

bench-env: $(VENV)/.base
	$(PIP) --editable '.[bench]'

$(VENV)/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(PIP) --editable '.[dev,astra,cluster,dicom,fits]'
	touch $@
