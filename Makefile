# Every target installs what it needs into .venv.
PYTHON ?= python3
VENV ?= .venv
# Test processes. Each compiles its own kernels, so more help only on a large machine.
WORKERS ?= 2
# Arguments for pytest, such as ARGS="tests/model -x".
ARGS ?=

.PHONY: demo test lint format check clean

demo: $(VENV)/.has-demo
	$(VENV)/bin/python examples/demo.py

test: $(VENV)/.has-test
	LD_LIBRARY_PATH="$${LD_LIBRARY_PATH:+$$LD_LIBRARY_PATH:}$(abspath $(VENV))/openmp" \
		$(VENV)/bin/python -m pytest -n $(WORKERS) --dist loadfile $(ARGS)

lint: $(VENV)/.has-lint
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/ruff check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

format: $(VENV)/.has-lint
	$(VENV)/bin/ruff check --fix-only .
	$(VENV)/bin/ruff format .

check: lint test

clean:
	rm -rf $(VENV) build dist .hypothesis .mypy_cache .pytest_cache .ruff_cache

$(VENV)/.has-%: pyproject.toml
	$(PYTHON) tools/make_venv.py $(VENV) $*
	@touch $@
