PYTHON ?= python3
BIN := .venv/bin
PARTS := shards convert beam_jobs loader cli
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraints constraints.txt

.PHONY: setup test lint demo bench fuzz pin

setup: .venv/.dev

test: lint
	$(BIN)/python -m compileall -q $(PARTS)
	$(BIN)/pytest -q -n 2 --dist loadfile

# mypy does not follow setuptools' package-dir, so it reads the source through links.
lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/types/tarfold
	for part in $(PARTS); do ln -sfn ../../../$$part build/types/tarfold/$$part; done
	MYPYPATH=build/types $(BIN)/mypy -p tarfold -p benchmarks
	$(BIN)/lint-imports

demo: .venv/.product
	$(BIN)/tarfold demo

bench: setup
	$(BIN)/python -m benchmarks.run
	$(BIN)/python -m benchmarks.folds

fuzz: setup
	$(BIN)/python tests/fuzz.py parsers -max_total_time=300
	$(BIN)/python tests/fuzz.py whole -max_total_time=300

pin: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml -o constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[convert,xla,demo]'
	touch $@

.venv/.dev: .venv/.product
	$(INSTALL) --editable '.[convert,xla,demo]' --group dev
	touch $@
