PYTHON ?= python3
CORES ?= all
BIN := .venv/bin

.PHONY: demo test lint install

demo: install
	$(BIN)/snakemake --cores $(CORES)

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

install: .venv/installed

.venv/installed: pyproject.toml envs/requirements.txt envs/requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r envs/requirements.txt -r envs/requirements-dev.txt --editable .
	touch $@
