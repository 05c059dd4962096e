PYTHON ?= python3
VENV ?= .venv
PROFILE ?= standard
SEEDS ?= 1
BIN := $(VENV)/bin
REPRODUCE = $(BIN)/ssc-ensemble reproduce --profile $(PROFILE) --seeds $(SEEDS)
DATASETS := mnist cifar10 cifar100

.PHONY: help test test-slow lint notebooks bench $(DATASETS:%=reproduce-%) $(DATASETS:%=harden-%)

help:
	@echo "make reproduce-mnist | reproduce-cifar10 | reproduce-cifar100  [PROFILE=quick] [SEEDS=3]"
	@echo "make harden-mnist | notebooks | test | test-slow | lint | bench"

$(DATASETS:%=reproduce-%): reproduce-%: $(VENV)/.installed
	$(REPRODUCE) $*

$(DATASETS:%=harden-%): harden-%: $(VENV)/.installed
	$(REPRODUCE) $* --harden

notebooks: $(VENV)/.installed-notebooks
	$(BIN)/jupyter notebook notebooks

test: $(VENV)/.installed-dev
	$(BIN)/pytest tests/

test-slow: $(VENV)/.installed-dev
	$(BIN)/pytest tests/ -m slow

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks.race $(ROWS)

$(VENV)/.installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
