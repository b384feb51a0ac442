.PHONY: frameworks-env test-frameworks bench-frameworks bench-onnxruntime bench-tracing

FRAMEWORKS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/snugfit/frameworks
FRAMEWORKS_SITE := $(CURDIR)/build/frameworks/site
# Modules are byte-compiled as they are first imported, which is a small part of what is installed.
FRAMEWORKS_INTERPRETER := PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX="$(FRAMEWORKS)/bytecode" \
	"$(FRAMEWORKS)/venv/bin/python"
FRAMEWORKS_PYTHON := PYTHONPATH="$(FRAMEWORKS_SITE)" $(FRAMEWORKS_INTERPRETER)

ONNXRUNTIME := $(FRAMEWORKS)/onnxruntime-1.24.2

# Checkouts share the large environment, so each one's snugfit stays outside it.
frameworks-env: python-package
	scripts/install-frameworks "$(FRAMEWORKS)"
	@rm -rf "$(FRAMEWORKS_SITE)" && mkdir -p "$(FRAMEWORKS_SITE)"
	@ln -s "$(CURDIR)/$(PYTHON_VENV)"/lib/python*/site-packages/snugfit "$(FRAMEWORKS_SITE)"

# The tests share the cores, so idle OpenMP threads must not spin. ONNX Runtime's wheel has no
# headers, and its library lacks the name that programs load it by.
test-frameworks: frameworks-env
	$(FRAMEWORKS_INTERPRETER) scripts/fetch-conda.py "$(ONNXRUNTIME)" 'onnxruntime-cpp==1.24.2[build=*cpu]'
	packages=$$(echo "$(FRAMEWORKS)"/venv/lib/python*/site-packages) && \
	ln -sf "$$packages"/onnxruntime/capi/libonnxruntime.so.* build/frameworks/libonnxruntime.so.1 && \
	cmake --preset dev \
	  -DSNUGFIT_TORCH_PACKAGES="$$packages" -DSNUGFIT_TENSORFLOW_DIR="$$packages/tensorflow" \
	  -DSNUGFIT_ONNXRUNTIME_INCLUDE_DIR="$(ONNXRUNTIME)/include/onnxruntime/core/session" \
	  -DSNUGFIT_ONNXRUNTIME_LIBRARY="$(CURDIR)/build/frameworks/libonnxruntime.so.1"
	cmake --build --preset dev --parallel $(JOBS) --target cuda_runtime_stand_in tensorflow_device \
	  onnxruntime_adaptors onnxruntime_in_c onnxruntime_in_cpp
	OMP_WAIT_POLICY=passive $(FRAMEWORKS_PYTHON) -m pytest tests/frameworks --build build/dev \
	  --oldest-torch "$(FRAMEWORKS)/oldest-torch" -n $(JOBS) --maxprocesses 4 --maxschedchunk 1

bench-frameworks: frameworks-env
	@$(NEED) libjemalloc2 libtcmalloc-minimal4
	$(FRAMEWORKS_PYTHON) bench/frameworks/compare.py

bench-onnxruntime: frameworks-env
	@$(NEED) libtcmalloc-minimal4
	$(FRAMEWORKS_PYTHON) bench/frameworks/onnx_arena.py

bench-tracing: frameworks-env
	$(FRAMEWORKS_PYTHON) bench/frameworks/tracing.py
