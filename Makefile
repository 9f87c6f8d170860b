PYTHON ?= python3
PINS ?= constraints.txt
BIN := .venv/bin
PARTS := core shards convert beam_jobs loader cli
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraints $(PINS)

CORE := $(wildcard core/src/*.[ch] core/src/*/*.[ch])
JPEG := $(wildcard core/src/jpeg/*.c)
C_TESTS := $(wildcard tests/core/*.c)
HEADERS = $(shell $(BIN)/python -c "import sysconfig; print(sysconfig.get_path('include'))")
# As setup.py builds the core, with every warning an error. $(1) names the folder.
BUILD_MODULE = $(2) -std=gnu11 -O2 -g -ffp-contract=off -fPIC -shared -isystem $(HEADERS) \
	-Werror -Wall -Wextra -Wconversion -Wshadow -Wmissing-prototypes -o build/$(1)/$(3).abi3.so
BUILD_CORE = mkdir -p build/$(1) && \
	$(call BUILD_MODULE,$(1),$(2),_native) $(filter-out $(JPEG),$(filter %.c,$(CORE))) -lm && \
	$(call BUILD_MODULE,$(1),$(2),_jpeg) $(JPEG) -ljpeg
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
# Python is not built with the sanitizers, so their library must come first. It leaks by design.
WITH_CORE = TARFOLD_TEST_CORE=build/$(1) PYTHONMALLOC=malloc \
	ASAN_OPTIONS=detect_leaks=0 LD_PRELOAD="$(2) $(shell $(CC) -print-file-name=libstdc++.so.6)"
ATHERIS = $(shell $(BIN)/python -c "import atheris; print(atheris.path())")/asan_with_fuzzer.so

.PHONY: setup check test generated lint sanitize trainers wheel demo bench fuzz pin
# Without the whole core, try to build it each time: the compiler or the headers may be there by now.
ifneq ($(words $(wildcard core/_*.so)),2)
.PHONY: .venv/.product
endif

setup: .venv/.dev

check: lint
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder -m "not slow"

test: setup
	$(MAKE) --jobs 2 --output-sync lint sanitize
	$(BIN)/python -m compileall -q $(PARTS)
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

sanitize: setup
	$(call BUILD_CORE,sanitized,$(CC) $(SANITIZERS))
	$(call WITH_CORE,sanitized,$(shell $(CC) -print-file-name=libasan.so)) \
		$(BIN)/pytest -q --capture=sys -m "not slow" tests/core

# The trainers' tests at other versions than the pinned ones: the oldest that are allowed, Colab's,
# and the newest. Each set lies in a folder ahead of .venv, and uses the torch, NumPy and tables
# there. The Trainer imports datasets, whose version must go with an old huggingface_hub.
TRAINERS_oldest := transformers==4.57.0 accelerate==1.6.0 lightning==2.5.0 datasets
TRAINERS_colab := 'transformers==5.15.*'
TRAINERS_newest := transformers accelerate lightning

trainers: trainers-oldest trainers-colab trainers-newest

trainers-%: setup
	rm -rf build/trainers/$*
	printf 'torch\nnumpy\npandas\npyarrow\n' | $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		--excludes /dev/stdin --target build/trainers/$* $(TRAINERS_$*)
	PYTHONPATH=$(CURDIR)/build/trainers/$*$${PYTHONPATH:+:$$PYTHONPATH} PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
		$(BIN)/pytest -q tests/loader/huggingface tests/loader/trainers tests/examples/test_beyond_images.py

# mypy does not follow setuptools' package-dir, so it reads the source through links.
lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CORE) $(C_TESTS)
	$(call BUILD_CORE,strict,$(CC))
	mkdir -p build/types/tarfold
	for part in $(PARTS); do ln -sfn ../../../$$part build/types/tarfold/$$part; done
	MYPYPATH=build/types $(BIN)/mypy -p tarfold -p benchmarks
	$(BIN)/lint-imports

# The files that follow from others. A test notices when one is out of date.
generated: setup
	$(BIN)/python tests/test_generated.py

# A wheel in dist/ that carries this machine's libjpeg-turbo, for its kind of CPU and a glibc as new.
# It is built from a source package, so that no earlier build's files get in.
wheel: setup
	rm -rf build/wheel
	TARFOLD_REQUIRE_CORE=1 $(BIN)/uv build --quiet --python $(BIN)/python --out-dir build/wheel
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl

demo: .venv/.product
	$(BIN)/tarfold demo

bench: setup
	$(BIN)/python -m benchmarks.run
	$(BIN)/python -m benchmarks.folds

bench-host: setup
	$(BIN)/python -m benchmarks.host

fuzz: setup
	$(BIN)/python tests/fuzz.py parsers -max_total_time=300
	$(BIN)/python tests/fuzz.py whole -max_total_time=300
	$(call BUILD_CORE,fuzzed,clang $(SANITIZERS) -fsanitize=fuzzer-no-link)
	$(call WITH_CORE,fuzzed,$(ATHERIS)) $(BIN)/python tests/fuzz_core.py -max_total_time=300

# libtpu follows from torch_xla's version, and no test installs it.
pin: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra dataflow --extra xla --extra huggingface --extra demo --group dev pyproject.toml -o constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.product: pyproject.toml setup.py core/building.py constraints.txt $(CORE) | $(BIN)/uv
	rm -f core/_*.so
	$(INSTALL) --editable '.[convert,xla,demo]' --reinstall-package tarfold
	$(BIN)/tarfold --version
	touch $@

.venv/.dev: .venv/.product
	$(INSTALL) --editable '.[convert,xla,demo]' --group dev
	touch $@
