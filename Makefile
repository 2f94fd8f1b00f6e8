PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs benchmark install

demo: .venv/installed
	$(BIN)/fewseg demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python docs/write_settings.py
	$(BIN)/python docs/write_python.py

benchmark: .venv/installed
	$(BIN)/python -m benchmarks $(ONLY)

install: .venv/installed

.venv/installed: Makefile pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@# Only its client is used. It goes in a folder of its own, as it brings a package called `tests`.
	$(BIN)/pip download --quiet --no-deps --dest .venv/monai-label monailabel==0.8.5
	$(BIN)/python -m zipfile --extract .venv/monai-label/monailabel-0.8.5-*.whl .venv/monai-label
	touch $@
