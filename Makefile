PYTHON ?= python3
VENV ?= .venv
# constraints.txt holds the versions tested on Python 3.11. Newer Pythons take newer ones.
PINS = $(shell $(PYTHON) -c "import sys; print('-c constraints.txt' * (sys.version_info < (3, 12)))")
PIP_INSTALL = $(VENV)/bin/python -m pip install --quiet --no-compile $(PINS)
PYTEST = $(VENV)/bin/pytest -q -n auto --maxprocesses=4 --dist=worksteal
# The tests start many processes, each of which would otherwise compile JAX's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint docs install

demo: install
	$(VENV)/bin/credal-jax demo

# The fast tier needs no PyTorch, browser or public data.
test: install
	$(PYTEST) -m "not slow"

# The slow tier adds PyTorch to the environment. Without Chromium or the public data, some tests skip.
test-slow: $(VENV)/installed-oracle
	$(PYTEST) -m slow

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/lint-imports --no-cache
	$(VENV)/bin/mypy

docs: install
	$(VENV)/bin/mkdocs build --quiet

install: $(VENV)/installed-dev

$(VENV)/installed-dev: pyproject.toml constraints.txt
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'Needs Python 3.11 or later: make PYTHON=python3.11')"
	$(PYTHON) -m venv $(VENV)
	$(PIP_INSTALL) --editable ".[dev]"
	touch $@

$(VENV)/installed-oracle: $(VENV)/installed-dev
	$(PIP_INSTALL) --editable ".[oracle]"
	touch $@
