PYTHON ?= python3
VENV ?= .venv
PORT ?= 9092
BIN := $(VENV)/bin

.PHONY: help install install-dev demo test lint kafka

help:
	@echo "make demo     watch it work on bundled data"
	@echo "make install  install stream-outliers into $(BIN)"
	@echo "make test     run the tests (those on Kafka need Java 17 and Maven)"
	@echo "make lint     ruff, mypy and import-linter"
	@echo "make kafka    run a one-node Apache Kafka on 127.0.0.1:$(PORT)"

install: $(VENV)/.installed

install-dev: $(VENV)/.installed-dev

demo: $(VENV)/.installed
	$(BIN)/stream-outliers demo $(ARGS)

# Three processes suit two cores, because the one that has Kafka's tests mostly waits.
test: $(VENV)/.installed-dev
	OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist loadgroup $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

kafka:
	$(PYTHON) -m deploy.kafka.broker $(PORT)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ $(VENV)/.installed
