# Every target does its own set-up, in .venv. All it needs is Python 3.11 or later,
# and for `make bench` a C++ compiler, which builds llama.cpp.
# ARGS goes to the tool: make bench ARGS="int8 --threads 2", make test ARGS="-k softmax".

PYTHON ?= python3
BIN := .venv/bin
OLDEST := .venv-oldest

.PHONY: demo test conformance oldest bench lint

demo: .venv/.has-demo
	$(BIN)/python examples/search.py $(ARGS)

test: .venv/.has-test
	$(BIN)/python -m pytest -n auto --dist worksteal --ignore tests/conformance $(ARGS)

conformance: .venv/.has-test
	$(BIN)/python -m pytest -n auto --dist worksteal tests/conformance $(ARGS)

oldest: $(OLDEST)/.installed
	FERRULE_OLDEST=1 $(OLDEST)/bin/python -m pytest tests/oldest $(ARGS)

bench: .venv/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

lint: .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 src/ferrule/system
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Set PYTHON to 3.11 or later")'
	$(PYTHON) -m venv .venv

# pip builds llama.cpp from source, here with every instruction that this CPU has.
.venv/.has-bench: export CMAKE_ARGS = -DGGML_NATIVE=ON

# One stamp for each extra in pyproject.toml. OpenVINO brings a package that reports usage.
.venv/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	$(if $(filter bench,$*),$(BIN)/pip uninstall --quiet --yes openvino-telemetry)
	@touch $@

# A second environment, with the lowest version of each dependency that pyproject.toml allows.
$(OLDEST)/.installed: pyproject.toml tests/oldest/requirements.py
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python tests/oldest/requirements.py > $(OLDEST)/requirements.txt
	$(OLDEST)/bin/pip install --quiet --disable-pip-version-check --editable . \
		--requirement $(OLDEST)/requirements.txt hypothesis pytest pytest-timeout
	@touch $@
