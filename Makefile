PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
TOOLS := $(VENV)/tools
FOOTAGE := build/demo/warehouse.mp4

export PATH := $(PATH):$(abspath $(TOOLS))/bin

.PHONY: demo test test-cluster soak benchmark lint mediamtx clip

demo: $(VENV)/.installed $(FOOTAGE)
	@rm -rf build/demo/data
	@$(BIN)/python -m demo.welcome configs/demo.yaml
	@exec $(BIN)/python run_monitor.py --cameras configs/demo.yaml

test: $(VENV)/.installed-dev mediamtx clip
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

test-cluster: $(VENV)/.installed-dev mediamtx
	@$(BIN)/python -m tests.cluster $(ARGS)

soak: $(VENV)/.installed-dev mediamtx
	$(BIN)/python -m pytest -m soak -s $(ARGS)

benchmark: $(VENV)/.installed-dev mediamtx
	$(BIN)/pip install -q -e '.[benchmark]'
	$(BIN)/python -m benchmarks.capacity $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Fetched first, so that no test's patience runs out during the download.
clip: $(VENV)/.installed-dev
	@$(BIN)/python -c 'from prodisc.encoder.backbone import VIT_L14, Weights; Weights(); Weights(None, VIT_L14)'

# The RTSP tests skip without it.
mediamtx: | $(BIN)/pip
	@if ! command -v mediamtx >/dev/null && command -v micromamba >/dev/null; then \
		micromamba create -q -y -p $(abspath $(TOOLS)) -c conda-forge mediamtx \
		|| echo "MediaMTX could not be fetched."; \
	fi

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install -e .
	@touch $@

$(VENV)/.installed-dev: setup.cfg | $(BIN)/pip
	$(BIN)/pip install -e '.[dev,report,mqtt,apprise,cluster]'
	@touch $@ $(VENV)/.installed

$(FOOTAGE): $(wildcard demo/*.py) | $(VENV)/.installed
	$(BIN)/python -m demo $(@D)
