PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: install install-metaworld train lint test test-slow benchmark docs site

install: .venv/.core

# Without its dependencies, since it pins an older MuJoCo.
install-metaworld: .venv/.core
	$(BIN)/pip install --quiet --no-deps metaworld==3.1.2

train: .venv/.core
	$(BIN)/python -m trl_crl.train $(ARGS)

lint: .venv/.core
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy -p trl_crl

test: lint
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

test-slow: .venv/.extras install-metaworld
	$(BIN)/pytest -m slow -n 2 --dist worksteal $(ARGS)

benchmark: .venv/.extras
	$(BIN)/pytest benchmarks $(ARGS)

docs: .venv/.core
	$(BIN)/python -m results.figures
	$(BIN)/python -m docs.generate

site: .venv/.core
	$(BIN)/mkdocs build

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[dev]"
	touch $@

# Ray's launcher asks for an old cloudpickle, but runs on the one that submitit needs.
.venv/.extras: .venv/.core
	$(INSTALL) ".[ray]"
	$(INSTALL) ".[dev,peers,slurm,tensorboard,wandb]" --no-warn-conflicts
	touch $@
