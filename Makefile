PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint test-installs gpu-check

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml setup.py constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,amrlib,import,spacy]'
	$(BIN)/python -m pip install --quiet --no-deps fairseq==0.12.2
	touch $@

demo: install
	$(BIN)/python examples/demo.py

# Only for the copy of Meteor 1.5 inside it.
$(VENV)/.meteor: | install
	$(BIN)/python -m pip install --quiet --no-deps pycocoevalcap==1.2
	touch $@

test: install $(VENV)/.meteor
	$(BIN)/python -m pytest -n 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

gpu-check: install
	$(BIN)/python -m pytest tests/test_gpu.py tests/test_model.py -k 'test_gpu or cuda'
	$(BIN)/python benchmarks/gpu_check.py

test-installs:
	tests/installs.sh
