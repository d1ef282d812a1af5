PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

# The tests start thousands of processes, and each would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE
LOWEST := .venv-lowest
# Between them, these tests load every extra. None runs an embedding model, which would need a download.
SMOKE ?= tests/formats tests/stores/test_port.py tests/stores/test_postgres_setups.py tests/cli/test_walkthroughs.py \
	$(addprefix tests/server/test_,credentials.py routes.py stream.py) \
	$(addprefix tests/agent/test_,mcp.py memory_cards.py memory_search.py models.py policy.py tools.py)

.PHONY: test pytest lint reference demo bench figures soak fuzz lowest

# The linters use one core, so they run beside the tests.
test: $(READY)
	$(MAKE) --no-print-directory --jobs 2 lint pytest

# Each worker takes a run of neighbouring files, so that few of their servers are started twice.
# Many tests wait for other processes, so two cores have room for three workers.
pytest: $(READY)
	$(BIN)/pytest -n 3 --dist worksteal -q

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: $(READY)
	$(BIN)/python tools/generate.py

demo: $(READY)
	PATH="$(abspath $(BIN)):$$PATH" sh examples/demo.sh

bench: $(READY)
	$(BIN)/python benchmarks/run.py

figures: $(READY)
	$(BIN)/python benchmarks/run.py workflows --seconds 0.8 --minutes 3.9 --write

soak: $(READY)
	cd tests && $(abspath $(BIN))/python -m simulation.soak 1000000
	CELL_SOAK=1 CELL_SOAK_KILLS=1000 $(BIN)/pytest -n 2 --dist worksteal -q --timeout 0
	$(BIN)/python benchmarks/feed.py page
	$(BIN)/python benchmarks/feed.py retention

fuzz: $(READY)
	$(BIN)/python -m pip install --quiet atheris
	cd tests && for target in source program checkpoint records bundle socket; do \
		$(abspath $(BIN))/python -m fuzz.run $$target 60 || exit 1; done

lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) tests/lowest.py > $(LOWEST)/bounds.txt
	$(LOWEST)/bin/python -m pip install --quiet --constraint $(LOWEST)/bounds.txt \
		--editable '.[agent,embeddings,postgres,server]' httpx hypothesis pytest pytest-timeout
	$(LOWEST)/bin/pytest -q $(SMOKE)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
