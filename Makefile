PYTHON ?= python3
VENV ?= .venv
PROFILE ?= standard
SEED ?= 0
BIN := $(VENV)/bin
REPRODUCE = $(BIN)/ssc-ensemble reproduce --profile $(PROFILE) --seed $(SEED) $(if $(SEEDS),--seeds $(SEEDS)) \
	$(foreach file,$(DEFENSE),--defense '$(file)')
DATASETS := mnist cifar10 cifar100
# TensorFlow's fast CPU kernels, which it leaves off on older processors.
export TF_ENABLE_ONEDNN_OPTS ?= 1

.PHONY: help test test-slow lint notebooks bench bench-ablation bench-features bench-scaling $(DATASETS:%=reproduce-%) $(DATASETS:%=harden-%)

help:
	@echo "make reproduce-mnist | reproduce-cifar10 | reproduce-cifar100  [PROFILE=quick] [SEED=5] [SEEDS=3] [DEFENSE=mine.keras]"
	@echo "make harden-mnist | notebooks | test | test-slow | lint | bench[-ablation|-features|-scaling]"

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

bench-ablation bench-features bench-scaling: bench-%: $(VENV)/.installed
	$(BIN)/python -m benchmarks.$*

$(VENV)/.installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
