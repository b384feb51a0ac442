.PHONY: python-venv python-package test-python lint-python format-python report-picture \
	bench-long-replay bench-long-log

PYTHON_VENV := build/python-venv
PYTHON := $(PYTHON_VENV)/bin/python
PYTHON_FILES = $(call tracked,'*.py' '*.pyi')

test: test-python
format: format-python

python-venv: $(PYTHON_VENV)/installed

$(PYTHON_VENV)/installed: tests/python/requirements.txt
	@$(NEED) python3 python3-dev python3-venv
	python3 -m venv $(PYTHON_VENV)
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-compile --requirement $<
	@touch $@

# The dev preset's compiler and flags, so that ccache builds the library once for both. The options
# are spelt out because Debian 12's pip has no -C.
python-package: python-venv build-packages
	CXX=$${CXX:-c++} CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) \
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-build-isolation --no-deps \
	  --config-settings=build-dir=build/python --config-settings=cmake.define.CMAKE_UNITY_BUILD=OFF \
	  --config-settings=cmake.define.CMAKE_CXX_COMPILER_LAUNCHER=$$(command -v ccache) \
	  --config-settings=cmake.define.CMAKE_CXX_FLAGS_RELEASE=-O2 \
	  --config-settings=cmake.define.SNUGFIT_WARNINGS_AS_ERRORS=ON .

test-python: python-package
	@$(NEED) chromium
	cmake --preset dev
	cmake --build --preset dev --parallel $(JOBS) --target cuda_stand_in
	$(PYTHON) -m pytest tests/python

bench-long-replay: python-package
	$(PYTHON) bench/long_replay/measure.py

bench-long-log: python-package
	$(PYTHON) bench/long_log/measure.py $(MEBIBYTES)

report-picture: python-package
	@$(NEED) chromium
	$(PYTHON) -m snugfit report python/snugfit/demo-trace.csv.gz -o build/report.html
	chromium --headless --no-sandbox --hide-scrollbars --window-size=1200,1240 \
	  --screenshot=docs/report.png build/report.html

lint-python: python-venv
	@$(PYTHON) -m ruff check --quiet $(PYTHON_FILES)
	@$(PYTHON) -m ruff format --check --quiet $(PYTHON_FILES)
	$(PYTHON) -m mypy

format-python: python-venv
	@$(PYTHON) -m ruff format --quiet $(PYTHON_FILES)
