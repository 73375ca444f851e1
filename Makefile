PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL ?= $(BIN)/python -m pip install
# Only their weights are read, so what they depend on is not needed.
JUDGES := distillmos==0.9.1 resemblyzer==0.1.4 xls-r-sqa==0.1.0

# The tests compare with it, and stand in for torchaudio and EnCodec.
REFERENCES := vocos==0.1.0

# Where test-lowest and test-newest keep their environments, of about 7 GB each.
ENVIRONMENTS ?= .cache/environments

.PHONY: test-install test-lowest test-newest test-slurm test-windows
.PHONY: docs demo test lint bench gpu-check

demo: .venv/ready
	$(BIN)/dalsegno demo

test: .venv/ready
	$(BIN)/python -m pytest -n 2 --dist worksteal

test-install: .venv/ready
	DALSEGNO_FRESH_INSTALL=1 $(BIN)/python -m pytest tests/test_install.py -m install

test-lowest test-newest: test-%:
	tests/environments/setup.sh $* "$(abspath $(ENVIRONMENTS))/$*"
	grep ^tests tests/environments/selection.txt | xargs "$(ENVIRONMENTS)/$*/bin/python" -m pytest

test-slurm: .venv/ready
	PATH="$(abspath $(BIN)):$$PATH" unshare --net --uts --pid --fork --mount-proc --kill-child \
		python -m pytest tests/environments/slurm.py

test-windows:
	PYTHON="$(PYTHON)" tests/wine/setup.sh
	tests/wine/python -m pytest @tests/core.txt

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/ready
	$(BIN)/python -m sphinx --quiet --fresh-env --fail-on-warning --conf-dir docs/site --doctree-dir build/doctrees . build/site
	@echo The manual is in build/site/index.html

bench: .venv/ready
	$(BIN)/python benchmarks/costs

gpu-check: .venv/ready
	$(BIN)/python benchmarks/gpu.py

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r constraints.txt
	$(INSTALL) --quiet -c constraints.txt -e ".[dev]"
	$(INSTALL) --quiet --no-deps $(JUDGES) $(REFERENCES)
	touch $@
