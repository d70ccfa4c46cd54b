# Every target installs what it needs. Only Python 3.11+, git and make must be there already,
# and Node 20+ for lint, generate, typescript and console.
PYTHON ?= python3

# The directory reaches the shell through the environment, so spaces, quotes and `$` stay part of its name.
# zsh leaves the `~` of `DIR=~/path` as it is, so `run` expands it.
override DIR := $(value DIR)
export DIR
WITH_TOOLS := PATH="$$PWD/.venv/bin:$$PATH"
INSTALL := -m pip install --quiet --disable-pip-version-check
NODE_MODULES := clients/typescript/node_modules/.package-lock.json clients/web/node_modules/.package-lock.json

.PHONY: help install run demo test test-fast campaign lint generate typescript console bench figures lock

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile

install: .venv/runtime.stamp ## Install .venv/bin/interlock

run: .venv/runtime.stamp ## Guard a directory: make run DIR=path
	@test -n "$$DIR" || { echo "Name the directory to guard: make run DIR=path" >&2; exit 2; }
	@case $$DIR in "~/"*) DIR=$$HOME$${DIR#?};; esac; exec .venv/bin/interlock serve -- "$$DIR"

demo: .venv/runtime.stamp ## Watch a scripted agent work on a scratch repository
	@.venv/bin/python examples/demo.py

test: .venv/dev.stamp ## Run the tests, with any options in PYTEST_ADDOPTS
	PYTEST_ADDOPTS="-n auto --dist worksteal $$PYTEST_ADDOPTS" .venv/bin/python -m pytest

test-fast: ## Run the tests that need no server process, browser or PostgreSQL
	TEST_FAST=1 $(MAKE) -s test

campaign: .venv/dev.stamp ## Kill a team's services while it works: make campaign SEED=1 ROUNDS=5
	@PYTHONPATH=tests .venv/bin/python -m fault_injection $(if $(SEED),--seed=$(SEED)) $(if $(ROUNDS),--rounds=$(ROUNDS))

lint: .venv/dev.stamp $(NODE_MODULES) ## Check style, types, imports, protos and stubs
	@$(WITH_TOOLS) scripts/lint

generate: .venv/dev.stamp $(NODE_MODULES) ## Write the stubs, and the console built on them, after a change to protos/
	$(WITH_TOOLS) scripts/generate
	@$(MAKE) -s console

typescript: clients/typescript/node_modules/.package-lock.json ## Build the TypeScript client
	npm --prefix clients/typescript run --silent build

console: $(NODE_MODULES) ## Build the console's committed files after a change to clients/web or clients/typescript
	npm --prefix clients/web run --silent build

bench: .venv-peers/peers.stamp ## Run the benchmarks, or some: make bench ONLY=edit
	@PYTHONPATH=tests .venv-peers/bin/python -m benchmarks $(ONLY)

figures: .venv/pyvenv.cfg ## Write the benchmarks' latest figures into the README and docs
	.venv/bin/python -m benchmarks.figures

lock: ## Pin the dependencies after a change to pyproject.toml
	@command -v uv >/dev/null || { $(MAKE) -s .venv/pyvenv.cfg && .venv/bin/python $(INSTALL) uv; }
	PATH="$$PATH:$$PWD/.venv/bin" scripts/lock $(UPGRADE)

.venv/pyvenv.cfg .venv-peers/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Interlock needs Python 3.11 or newer. Name one with PYTHON=python3.11.")'
	$(PYTHON) -m venv $(@D) || { rm -f $@; exit 1; }

.venv/runtime.stamp: requirements/runtime.txt pyproject.toml | .venv/pyvenv.cfg
.venv-peers/peers.stamp: requirements/peers.txt pyproject.toml | .venv-peers/pyvenv.cfg
.venv/runtime.stamp .venv-peers/peers.stamp:
	$(@D)/bin/python $(INSTALL) -r requirements/$(basename $(@F)).txt
	$(@D)/bin/python $(INSTALL) --no-deps --editable .
	@touch $@

%/node_modules/.package-lock.json: %/package-lock.json
	@command -v npm >/dev/null || { echo "This needs Node 20 or newer, with npm." >&2; exit 1; }
	npm --prefix $* ci --ignore-scripts --no-audit --no-fund
	@touch $@

.venv/dev.stamp: requirements/dev.txt .venv/runtime.stamp
	.venv/bin/python $(INSTALL) -r $<
	@touch $@
