PYTHON ?= python3
ENV_FILE ?= environment.yml
BIN := .venv/bin

.PHONY: env demo lint test

env: .venv/.project

# py-rattler installs conda packages from plain Python, so the machine needs no conda.
.venv/.conda: $(ENV_FILE) tools/make_env.py
	$(PYTHON) -m venv .bootstrap
	.bootstrap/bin/python -m pip install --quiet "py-rattler>=0.30,<0.31" pyyaml
	.bootstrap/bin/python tools/make_env.py $(ENV_FILE) .venv
	rm -r .bootstrap
	touch $@

.venv/.project: .venv/.conda pyproject.toml setup.py
	$(BIN)/python -m pip install --quiet --no-warn-conflicts --root-user-action ignore -e ".[train,dev]"
	touch $@

demo: env
	$(BIN)/python tools/demo.py

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/python -m pytest
