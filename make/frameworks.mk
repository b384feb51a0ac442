.PHONY: frameworks-env test-frameworks bench-frameworks gpu-check-frameworks

FRAMEWORKS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/snugfit/frameworks
FRAMEWORKS_SITE := $(CURDIR)/build/frameworks/site
# Modules are byte-compiled as they are first imported, which is a small part of what is installed.
FRAMEWORKS_PYTHON := PYTHONPATH="$(FRAMEWORKS_SITE)" PYTHONDONTWRITEBYTECODE= \
	PYTHONPYCACHEPREFIX="$(FRAMEWORKS)/bytecode" "$(FRAMEWORKS)/venv/bin/python"

# Checkouts share the large environment, so each one's snugfit stays outside it.
frameworks-env: python-package
	scripts/install-frameworks "$(FRAMEWORKS)"
	@rm -rf "$(FRAMEWORKS_SITE)" && mkdir -p "$(FRAMEWORKS_SITE)"
	@ln -s "$(CURDIR)/$(PYTHON_VENV)"/lib/python*/site-packages/snugfit "$(FRAMEWORKS_SITE)"

# The tests share the cores, so idle OpenMP threads must not spin.
test-frameworks: frameworks-env
	packages=$$(echo "$(FRAMEWORKS)"/venv/lib/python*/site-packages) && cmake --preset dev \
	  -DSNUGFIT_TORCH_PACKAGES="$$packages" -DSNUGFIT_TENSORFLOW_DIR="$$packages/tensorflow"
	cmake --build --preset dev --parallel $(JOBS) --target cuda_runtime_stand_in tensorflow_device
	OMP_WAIT_POLICY=passive $(FRAMEWORKS_PYTHON) -m pytest tests/frameworks --build build/dev \
	  --oldest-torch "$(FRAMEWORKS)/oldest-torch" -n $(JOBS) --maxprocesses 4 --maxschedchunk 1

bench-frameworks: frameworks-env
	@$(NEED) libjemalloc2 libtcmalloc-minimal4
	$(FRAMEWORKS_PYTHON) bench/frameworks/compare.py

GPU_CHECK_STEPS += gpu-check-frameworks
GPU_PYTHON ?= python3
GPU_MODULES := accelerate, cupy, nanobind, pytest, scikit_build_core, torch, torchvision
GPU_SITE := $(CURDIR)/build/gpu-check/site

# A GPU machine often has no network, so its own packages are used if it has them all.
gpu-check-frameworks:
ifdef REHEARSAL
	@echo "The frameworks were not run: make test-frameworks takes them to the stand-in."
else
	@$(GPU_PYTHON) -c 'import ctypes, sys; sys.exit(ctypes.CDLL("libcuda.so.1").cuInit(0))' \
	  2>/dev/null || { echo "NOT RUN: the frameworks' checks need a GPU." >&2; exit 1; }
	if $(GPU_PYTHON) -c 'import $(GPU_MODULES)' 2>/dev/null; then \
	  $(GPU_PYTHON) -m pip install --quiet --no-build-isolation --no-deps --upgrade \
	    --target "$(GPU_SITE)" --config-settings=build-dir=build/gpu-check/python . && \
	  PYTHONPATH="$(GPU_SITE)" $(TIME_LIMITED) $(GPU_PYTHON) -m pytest -sv tests/frameworks/on_gpu.py; \
	else \
	  $(MAKE) --no-print-directory frameworks-env && \
	  scripts/install-frameworks "$(FRAMEWORKS)" cupy-cuda13x==14.2.0 && \
	  $(TIME_LIMITED) env $(FRAMEWORKS_PYTHON) -m pytest -sv tests/frameworks/on_gpu.py; \
	fi
endif
