PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SPLITTER := splitter-vit_small_patch14_reg4_dinov2.safetensors
# TensorRT for RTX builds engines without a GPU, but exists for x86-64 Linux and Windows alone.
ifeq ($(shell uname -sm),Linux x86_64)
RTX := tensorrt-rtx,
endif

.PHONY: demo test gpu checkpoints

demo: $(VENV)/.demo
	$(BIN)/fsseg demo

# Files run in the order of their names, so the slowest, test_arm.py, starts first.
test: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

# Every GPU test and benchmark, in the environment that is active. It installs and downloads nothing.
gpu:
	HF_HUB_OFFLINE=1 $(PYTHON) -m benchmarks.gpu

# The four fold checkpoints, and each shipped checkpoint with its splitter. They replace those in the tree.
#   make checkpoints VOC=path/to/VOC2012 INSTANCES=path/to/COCO/with/instance/masks [FLAGS="--bf16 --steps 2"]
checkpoints: $(VENV)/.test
	$(if $(VOC),,$(error Set VOC to a PASCAL VOC folder))
	$(if $(INSTANCES),,$(error Set INSTANCES to a set with COCO's classes that keeps its objects apart))
	for fold in 0 1 2 3; do \
	  $(BIN)/fsseg train --data "$(VOC)" $(FLAGS) --fold $$fold --out runs/pcnet-lite-fold$$fold.pth || exit; \
	done
	$(BIN)/fsseg train --data "$(VOC)" $(FLAGS) --out runs/pcnet-lite.pth
	$(BIN)/python -m fsseg.train.splitting --data "$(INSTANCES)" $(FLAGS) --out runs/$(SPLITTER)
	cp runs/pcnet-lite-fold[0-3].pth benchmarks/checkpoints/
	cp runs/pcnet-lite.pth runs/$(SPLITTER) fsseg/weights/
	$(BIN)/python -m fsseg.train.enlarging --data "$(VOC)" --cluttered "$(INSTANCES)" $(FLAGS) --out fsseg/weights

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[cpu,export]"
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[cpu,$(RTX)dev]"
	touch $@
