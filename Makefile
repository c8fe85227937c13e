PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
# Each test process has a core. An idle OpenMP thread that spins would take the other's.
PYTEST := OMP_WAIT_POLICY=passive tests/on-loopback $(BIN)/pytest --numprocesses 2 --dist loadfile

# The tests start hundreds of processes, which should not each compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test fuzz test-slow test-gpu test-wheel test-install test-frameworks test-trainers test-lowest test-python test-upstream test-timm test-kill test-llama-cpp lm-eval-tasks published lint format bench bench-gpu

# A real model on two workers. The first run downloads it.
demo: $(VENV)/.models
	$(BIN)/samescore run --model distilbert/distilbert-base-uncased-finetuned-sst-2-english \
	  --data examples/reviews.tsv --task classification --input review --target label \
	  --metrics "accuracy,f1(average=binary),mcc,auroc(scores=logits)" --batch-size 8 --workers 2

test: $(VENV)/.development
	$(PYTEST)

# Real models, Slurm, MPI and a browser. This needs root, and the system packages that .ci/run installs.
test-slow: $(VENV)/.development
	$(BIN)/python -m tests.download_models
	HF_HUB_OFFLINE=1 $(PYTEST) -m slow

# The fuzzers of `make test`, at random and with TIMES as many inputs.
TIMES ?= 100
fuzz: $(VENV)/.development
	FUZZ=$(TIMES) $(PYTEST) --timeout 0 tests/fuzz

# These two fail where there is no GPU. They download no model.
test-gpu: $(VENV)/.development
	tests/on-loopback $(BIN)/pytest -m gpu tests/gpu tests/models

bench-gpu: $(VENV)/.development
	$(BIN)/python -m benchmarks.gpu

# Installing needs the package index, so these are not kept to loopback. The jobs that they start are.
test-wheel: $(VENV)/.development
	$(BIN)/pytest -m install -k wheel tests/install

test-install: $(VENV)/.development
	$(BIN)/pytest -m install tests/install

# TensorFlow and Paddle are large, so they get an environment of their own.
test-frameworks:
	$(PYTHON) -m venv .venv-frameworks
	.venv-frameworks/bin/pip install --quiet --constraint constraints.txt --editable . \
	  paddlepaddle==3.3.1 tensorflow-cpu==2.22.0 setuptools pytest pytest-timeout
	tests/on-loopback .venv-frameworks/bin/pytest -m frameworks tests/comm/launch/test_communicators.py

# The real DGL loader and megatron-core's groups. Later releases of DGL load only beside torch 2.2.
test-trainers:
	$(PYTHON) -m venv .venv-trainers
	.venv-trainers/bin/pip install --quiet --constraint constraints.txt --editable . \
	  torch dgl==1.1.3 megatron-core==0.16.1 pytest pytest-timeout
	tests/on-loopback .venv-trainers/bin/pytest -m frameworks tests/integrations/test_trainers.py

# The fast tests with the oldest release of each dependency that pyproject.toml admits, and with a newer Python.
# They install with uv, since pip's search for releases that fit the old ones does not end.
test-lowest:
	$(PYTHON) -m venv .venv-lowest
	$(PYTHON) tests/lowest.py > .venv-lowest/constraints.txt
	$(call test_in,.venv-lowest,.venv-lowest/constraints.txt)

test-python:
	python3.13 -m venv .venv-3.13
	$(call test_in,.venv-3.13,constraints.txt)

define test_in
$(1)/bin/pip install --quiet uv
$(MAKE) test VENV=$(1) PIP="$(1)/bin/uv pip install --quiet --python $(1)/bin/python --constraint $(2)"
endef

# COMET's own package needs older NumPy and transformers. This downloads XLM-R, so it is not kept to loopback.
test-upstream: $(VENV)/.development
	$(PYTHON) -m venv .venv-comet
	.venv-comet/bin/pip install --quiet torch==2.13.0 unbabel-comet==2.2.7 transformers==4.57.6 \
	  pytorch-lightning==2.6.6 bert-score==0.3.13 setuptools==80.9.0
	$(BIN)/pytest -m upstream tests/scorers tests/models/hf/test_real.py tests/models/hf/encoders/test_published.py \
	  tests/benchmarks

# PyPI's torchvision does not import beside a CPU build of torch, and conda-forge has a pair that does.
test-timm:
	micromamba create --yes --quiet --prefix ./.venv-timm --channel conda-forge --override-channels \
	  python=3.11 pip pytorch-cpu=2.13.0 "torchvision=*=cpu*"
	.venv-timm/bin/pip install --quiet --editable ".[models,timm]" timm==1.0.32 transformers==5.27.1 \
	  pycocotools scikit-image pytest pytest-timeout
	.venv-timm/bin/pytest -m upstream tests/models/hf/test_heads.py tests/models/hf/encoders/test_detection.py

# 1,000 random signals to coordinators, workers and ranks. It takes about 50 minutes of CPU time.
test-kill: $(VENV)/.development
	tests/on-loopback $(BIN)/python -m tests.suite.workers.kill 1000 0

# llama.cpp as an engine, against the same weights in transformers.
test-llama-cpp: $(VENV)/.development
	micromamba create --yes --quiet --prefix ./.venv-llama-cpp --channel conda-forge --override-channels "llama.cpp=*=cpu*"
	$(PIP) gguf==0.19.0
	PATH="$$PATH:$(CURDIR)/.venv-llama-cpp/bin" $(PYTEST) -m upstream tests/models/test_engine.py

# Published scores on whole datasets. It takes about an hour of CPU time, and resumes.
published: $(VENV)/.development
	$(BIN)/python -m tests.published

lm-eval-tasks: $(VENV)/.development
	$(BIN)/python -m tests.benchmarks.lm_eval.acceptance

lint: $(VENV)/.development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.development
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

# ONLY="arrays text" picks modules of benchmarks/, or words in the workloads' titles.
bench: $(VENV)/.development
	$(PIP) --requirement benchmarks/requirements.txt
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.models: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable ".[models]"
	touch $@

$(VENV)/.development: $(VENV)/.models tests/requirements.txt
	$(PIP) --requirement tests/requirements.txt
	$(PIP) --no-deps mmeval
	touch $@
