.PHONY: wheel test-wheel test-every-wheel

WHEEL_VENV := build/wheel/venv
WHEEL_PYTHON := $(WHEEL_VENV)/bin/python

$(WHEEL_VENV)/installed: scripts/wheel-requirements.txt
	@$(NEED) ca-certificates python3 python3-venv
	python3 -m venv --clear $(WHEEL_VENV)
	$(WHEEL_PYTHON) -m pip install --quiet --disable-pip-version-check --no-compile --requirement $<
	@touch $@

# PYTHONS="3.12 3.13" narrows the list, which is otherwise every supported version.
wheel: $(WHEEL_VENV)/installed
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(WHEEL_PYTHON) scripts/manylinux.py $(PYTHONS)

test-wheel: PYTHONS ?= 3.14
test-wheel test-every-wheel: wheel
	@$(NEED) g++ git python3-dev
	JOBS=$(JOBS) PYTHONS="$(PYTHONS)" $(WHEEL_PYTHON) -m pytest tests/shipping/wheel -n 2 --dist loadfile
