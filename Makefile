PYTHON ?= python3
# .venv/.conda names the list that .venv was made from. It stays in use until another is given.
MADE_FROM := $(shell cat .venv/.conda 2>/dev/null)
ENV_FILE ?= $(or $(MADE_FROM),environment.yml)
BIN := .venv/bin

# The service's tests start PostgreSQL: the machine's own, or else one in .venv/postgres.
HAS_POSTGRES := $(shell command -v initdb)$(wildcard /usr/lib/postgresql/*/bin/initdb)

.PHONY: env demo serve results lint test
ifneq ($(MADE_FROM),$(ENV_FILE))
.PHONY: .venv/.conda
endif

env: .venv/.project

# py-rattler installs conda packages from plain Python, so the machine needs no conda.
define install_conda
$(PYTHON) -m venv .bootstrap
.bootstrap/bin/python -m pip install --quiet "py-rattler>=0.30,<0.31" pyyaml
.bootstrap/bin/python tools/make_env.py $(1) $(2)
rm -r .bootstrap
endef

.venv/.conda: $(ENV_FILE) tools/make_env.py
	rm -rf .venv
	$(call install_conda,$(ENV_FILE),.venv)
	echo $(ENV_FILE) > $@

# It is kept apart because its libraries would change the versions of the others.
.venv/.postgres: tests/fleet/service/postgres.yml .venv/.conda
	$(call install_conda,$<,.venv/postgres)
	touch $@

# Detectron2 is compiled against conda's PyTorch, so pip must not trade that for another.
.venv/.project: .venv/.conda pyproject.toml setup.py
	$(BIN)/python -m pip list --format freeze | grep -E '^torch(vision)?==' > .venv/constraints.txt
	$(BIN)/python -m pip install --quiet --no-warn-conflicts --root-user-action ignore \
		--constraint .venv/constraints.txt -e ".[train,dev]"
	touch $@

demo: env
	$(BIN)/python tools/demo.py

serve: env
	$(BIN)/python tools/serve_demo.py $(FLAGS)

results: env
	$(MAKE) -f benchmarks/results.mk

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint $(if $(HAS_POSTGRES),,.venv/.postgres)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile
