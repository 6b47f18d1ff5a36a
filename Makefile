# Each target makes what it needs in .venv. Choose the interpreter with `make test PYTHON=python3.13`.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
UV := $(BIN)/python -m tests.packaging.installer --quiet
LOWEST := .venv-lowest
PYTEST := -m pytest -n auto --maxschedchunk=40

.PHONY: demo test lowest lint mypy ruff layers bytecode collect reference bench soak real-model

demo: .venv/core.stamp
	$(BIN)/python examples/demo.py $(ARGS)

# Tests start hundreds of processes. Without bytecode each would compile the package, and each pytest
# its plugins as well.
unexport PYTHONDONTWRITEBYTECODE

test: bytecode
	$(BIN)/python $(PYTEST) $(ARGS)

# The same, with each dependency at the lowest version that pyproject.toml allows. One case does
# not apply there: before 2.14, pydantic itself masks no field of a NamedTuple.
lowest: bytecode $(LOWEST)/stamp
	$(LOWEST)/bin/python $(PYTEST) $(ARGS) \
		--deselect 'tests/model/test_masking.py::test_a_masked_value_is_refused[Pair-'

# `make -j lint` runs these side by side.
lint: mypy ruff layers

mypy: .venv/dev.stamp
	$(BIN)/mypy --strict

ruff: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

layers: .venv/dev.stamp
	$(BIN)/lint-imports

bytecode: .venv/dev.stamp
	$(BIN)/python -m compileall -q src

# pytest compiles the tests as it collects them. After this, its workers need not each do so.
collect: bytecode $(LOWEST)/stamp
	$(LOWEST)/bin/python -m pytest --collect-only -qq

bench: bytecode
	$(BIN)/python -m benchmarks $(ARGS)

# As long as asked: make soak ARGS="--runs 100000", or ARGS="--minutes 30".
soak: bytecode
	$(BIN)/python -m tests.simulation.soak $(ARGS)
	OUTLAST_HISTORIES=$${OUTLAST_HISTORIES:-3000} $(BIN)/python -m pytest --timeout=0 \
		-o faulthandler_timeout=0 tests/delivery/test_histories.py

reference: .venv/dev.stamp
	$(BIN)/python -m tests.support.reference
	$(BIN)/python -m tests.support.pins

real-model: .venv/dev.stamp
	$(BIN)/python -m tests.agents.models.real_server $(ARGS)

# A stamp is written last, so that an install that was cut off is done again.
.venv/venv.stamp:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "Outlast needs Python 3.11 or later, and $(PYTHON) is" \
			"$$($(PYTHON) --version 2>&1 | grep '^Python' || echo missing)." \
			"Name another: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; \
		exit 1; }
	$(PYTHON) -m venv .venv
	@touch $@

.venv/core.stamp: pyproject.toml .venv/venv.stamp
	$(INSTALL) --editable .
	@touch $@

.venv/uv.stamp: .venv/venv.stamp
	$(INSTALL) 'uv>=0.8'
	@touch $@

.venv/dev.stamp: pyproject.toml .venv/uv.stamp
	$(UV) pip install --python .venv --editable '.[dev]'
	@touch .venv/core.stamp $@

$(LOWEST)/stamp: pyproject.toml .venv/uv.stamp
	$(UV) venv --clear --python .venv $(LOWEST)
	$(BIN)/python -m tests.packaging.lowest > $(LOWEST)/requirements.txt
	$(UV) pip install --python $(LOWEST) --compile-bytecode \
		--requirements $(LOWEST)/requirements.txt --editable .
	@touch $@
