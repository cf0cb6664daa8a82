PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
CONSTRAINTS ?= constraints.txt
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet $(addprefix -c ,$(CONSTRAINTS))

.PHONY: train setup test test-slow lint bench parity gpu-check clean

train: $(VENV)/.core $(VENV)/.kernels
	$(BIN)/python -m experiments.train env=snake net=roguenet $(ARGS)

setup: $(VENV)/.dev $(VENV)/.kernels

test: setup
	$(BIN)/python -m pytest -q -n 2 $(ARGS)

test-slow: setup
	$(BIN)/python -m pytest -q -m slow $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup $(PEERS)/.peers
	$(BIN)/python -m benchmarks.compare --peers $(PEERS)/bin/python $(ARGS)

parity: $(PEERS)/.peers
	PYTHONPATH=src:tests $(PEERS)/bin/python -m pytest -q benchmarks/peers $(ARGS)

gpu-check: setup
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)

clean:
	find src -name __pycache__ -prune -exec rm -r {} +

$(VENV)/.core: pyproject.toml $(CONSTRAINTS)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(INSTALL) -e .
	touch $@

$(VENV)/.dev: $(VENV)/.core
	$(INSTALL) -e '.[dev]'
	@# entity-gym's own pins would not resolve. Where ragged-buffer has no wheel, its tests skip.
	-$(INSTALL) --no-deps --ignore-requires-python --only-binary :all: \
		entity-gym==0.1.10 ragged-buffer msgpack-numpy click tqdm
	touch $@

# Numba's cache misses edits to helpers that live in another file than their caller.
$(VENV)/.kernels: src/agents/kernels/cpu/simd.py src/envs/compiled.py src/envs/jit.py \
		src/agents/kernels/cpu/layers.py src/agents/kernels/cpu/products.py \
		src/agents/kernels/cpu/launch.py src/envs/streams.py src/envs/snake/rules.py \
		src/agents/search/trees.py | $(VENV)/.core
	find src -name '*.nb[ic]' -delete
	touch $@

# enn-trainer's own pins predate Python 3.11, so its needs are listed by hand.
$(PEERS)/.peers: benchmarks/peers/requirements.txt
	test -x $(PEERS)/bin/python || $(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet -r $<
	$(PEERS)/bin/python -m pip install --quiet --no-deps --ignore-requires-python \
		enn-trainer==0.1.16 entity-gym==0.1.10 rogue-net==0.1.9 hyperstate==0.4.4
	$(PEERS)/bin/python -m pip install --quiet --no-deps --no-build-isolation torch-scatter==2.1.2
	touch $@
