PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# The newest Python for which HTCondor's bindings have a wheel.
NEWEST := 3.14
NEWEST_INSTALLED := .venv/python-$(NEWEST)/.installed
UNIT_TESTS := --numprocesses 2 --dist loadfile tests/unit -m "not slow"
# Each process starts the servers and pools that it needs. A third would delay HTCondor's daemons on two cores.
# The files run in the order of their names, which leaves the short unit tests to even out the end.
ALL_TESTS := --numprocesses 2 --dist loadfile --no-loadscope-reorder
POOL_PACKAGES := bubblewrap debian-archive-keyring openssl

# Some container images set this. Every process would then compile the tests and their libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test unit newest-python coverage lint demo generate lock setup setup-newest-python system-packages

test: setup system-packages
	$(BIN)/pytest $(ALL_TESTS) $(PYTEST_ARGS)

# The commands and their workers are measured too, which makes the tests about a third slower.
coverage: setup system-packages
	$(BIN)/pytest $(ALL_TESTS) --cov --cov-report=term:skip-covered $(PYTEST_ARGS)

unit: setup
	$(BIN)/pytest $(UNIT_TESTS) $(PYTEST_ARGS)

newest-python: setup-newest-python
	.venv/python-$(NEWEST)/bin/python -m pytest $(UNIT_TESTS) $(PYTEST_ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict archiver
	$(BIN)/lint-imports

demo: setup
	$(BIN)/condor-archiver demo

generate: setup
	$(BIN)/python -m archiver.generate

# Keeps the present pins where it can; `make lock LOCK_ARGS=--upgrade` moves them.
lock: | $(BIN)/python
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock $(LOCK_ARGS)

setup: $(INSTALLED)

setup-newest-python: $(NEWEST_INSTALLED)

$(NEWEST_INSTALLED): $(INSTALLED)
	$(BIN)/python -m tests.lab.other_python $(NEWEST) --version
	touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	@# Debian's Python comes without ensurepip; its own pip can then fill the new environment.
	$(PYTHON) -m venv .venv || { $(PYTHON) -m venv --without-pip .venv && $(PYTHON) -m pip --python $@ install --quiet pip; } \
		|| { rm -f $@; echo "Cannot make .venv: install python3-venv, or pip 22.3 or later" >&2; exit 1; }

$(INSTALLED): requirements.lock pyproject.toml archiver/classad/formats/_long_reader.pyx archiver/classad/attribute_loops.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --requirement requirements.lock --editable '.[dev]'
	touch $@

# Only root on Debian can install these. Elsewhere, the tests that need one say what is missing.
system-packages:
	@if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		wanted="$(EXTRA_PACKAGES)"; missing=; \
		command -v condor_master >/dev/null || wanted="$$wanted $(POOL_PACKAGES)"; \
		for package in $$wanted; do \
			dpkg-query --show --showformat '$${Status}' $$package 2>/dev/null | grep -q ' installed' \
				|| missing="$$missing $$package"; \
		done; \
		[ -z "$$missing" ] || { apt-get update -qq \
			&& DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $$missing; }; \
	fi
