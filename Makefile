PYTHON ?= python3
CORES ?= all
# More than two cores need: the cluster tests mostly wait.
TEST_WORKERS ?= 3
BIN := .venv/bin

.PHONY: demo test lint docs bench bench-commands bench-gpu gpu-check install

# Its model is so small that two jobs on half of the cores each end sooner than one after the other.
demo: install
	$(BIN)/snakemake --cores $(CORES) --resources local_gpu=2

# Some images forbid bytecode, and then each of hundreds of processes would compile riskfold anew.
test: install
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses $(TEST_WORKERS) --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check Snakefile workflow src/riskfold/rules
	$(BIN)/snakemake --lint

docs: install
	$(BIN)/python tools/config_reference.py

# For riskfold and its peers alike, if it is installed: glibc's allocator slows both on a CPU.
TCMALLOC = $(shell PATH="$$PATH:/sbin" ldconfig -p | grep -m 1 -o 'libtcmalloc_minimal\.so\.[0-9]*' | head -n 1)
# One GPU: TRL refuses to see several.
ONE_GPU = gpus=$${CUDA_VISIBLE_DEVICES-0}; CUDA_VISIBLE_DEVICES=$${gpus%%,*}
BENCH = $(ONE_GPU) LD_PRELOAD=$(or $(LD_PRELOAD),$(TCMALLOC)) $(BIN)/python -m benchmarks

bench: install
	$(BENCH) $(ARGS)

bench-commands: install
	$(BIN)/python -m benchmarks.commands $(ARGS)

gpu-check: install
	$(BIN)/riskfold gpu-check $(ARGS)

bench-gpu: install
	$(BENCH) --model qwen2.5-32b --out results/benchmark-32b.json
	$(BENCH) --model qwen2.5-72b --out results/benchmark-72b.json

install: .venv/installed

.venv/installed: pyproject.toml envs/requirements.txt envs/requirements-dev.txt envs/torch.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r envs/requirements.txt -r envs/requirements-dev.txt --editable .
# ppi-python installs its tests as a package named `tests`, which would hide ours.
	rm -rf .venv/lib/python*/site-packages/tests
	touch $@
