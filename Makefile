PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
# Interpreters are run, not just located: a pyenv shim exists even for a version that it cannot run.
CHECK_VERSION := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(PYTHON_VERSION)")'
VENV_IS_STALE := $(shell $(BIN)/python $(CHECK_VERSION) 2>/dev/null || echo yes)

.PHONY: run test lint docs benchmarks $(if $(VENV_IS_STALE),$(BIN)/pip)

run: .venv/installed
	$(BIN)/tuner optimize mnist-abrupt

test: .venv/installed-test
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed
	$(BIN)/python docs/build_api.py

benchmarks: .venv/installed-benchmarks
	$(BIN)/python -m benchmarks $(SECTIONS)

ifdef PYTHON
FIND_PYTHON = $(PYTHON) $(CHECK_VERSION) && $(PYTHON) -c 'import sys; print(sys.executable)'
PYTHON_ERROR = PYTHON=$(PYTHON) is not Python $(PYTHON_VERSION): name one that is, or unset PYTHON.
else
FIND_PYTHON = IFS=:; for directory in $$PATH; do for name in python$(PYTHON_VERSION) python3; do \
	"$$directory/$$name" $(CHECK_VERSION) && echo "$$directory/$$name" && exit; done; done; \
	uv python find --system $(PYTHON_VERSION) || \
	{ command -v uv >&2 && uv python install $(PYTHON_VERSION) >&3 2>&3 && \
	uv python find --system $(PYTHON_VERSION); }
PYTHON_ERROR = Install Python $(PYTHON_VERSION), or uv (https://docs.astral.sh/uv/) to download it.
endif

$(BIN)/pip:
	@python=$$(exec 3>&2 2>/dev/null; $(FIND_PYTHON)) || { echo '$(PYTHON_ERROR)' >&2; exit 1; }; \
	echo "Creating .venv with $$python"; \
	"$$python" -m venv $(if $(VENV_IS_STALE),--clear) .venv

.venv/installed: pyproject.toml $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@ .venv/installed
