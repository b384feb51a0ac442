.PHONY: cuda-headers cuda-toolkit test-cuda gpu-check gpu-check-kit gpu-check-rehearsal \
	gpu-check-configure gpu-check-allocators gpu-check-examples

CUDA_CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/snugfit/cuda
FETCH_WHEEL := scripts/fetch-wheel "$(CUDA_CACHE)"

# Without a toolkit the tests take cuda.h from NVIDIA's runtime package.
CUDA_ROOTS := $(CUDA_HOME) /usr/local/cuda /opt/cuda /usr
ifeq ($(wildcard $(addsuffix /include/cuda.h,$(CUDA_ROOTS))),)
CUDA_RUNTIME_VERSION := 13.0.96
CUDA_HEADERS := $(CUDA_CACHE)/nvidia-cuda-runtime-$(CUDA_RUNTIME_VERSION)/nvidia/cu13/include
export CMAKE_INCLUDE_PATH := $(CUDA_HEADERS)$(if $(CMAKE_INCLUDE_PATH),:$(CMAKE_INCLUDE_PATH))
build-packages: cuda-headers
cuda-headers:
	@$(FETCH_WHEEL) nvidia-cuda-runtime $(CUDA_RUNTIME_VERSION)
endif

cuda-toolkit:
	@command -v nvcc >/dev/null || { \
		echo "This needs the CUDA toolkit, with cuBLAS, and nvcc on PATH." >&2; exit 1; }

# What needs the toolkit but no GPU.
test-cuda: cuda-toolkit build-packages
	@$(FETCH_WHEEL) nvidia-cuda-cccl 13.0.85
	@$(FETCH_WHEEL) nvidia-cuda-cccl 13.1.115
	@$(FETCH_WHEEL) librmm-cu13 26.10.0
	cmake --preset dev -DSNUGFIT_CCCL_RELEASES="$(CUDA_CACHE)"
	cmake --build --preset dev --parallel $(JOBS) --target cuda_adaptor_tests
	@$(MAKE) --no-print-directory gpu-check-rehearsal

# Each step is a target that runs even if an earlier one failed; add one with GPU_CHECK_STEPS +=.
# A step may use the configured GPU_BUILD, and runs its programs after $(ON_DRIVER), which in a
# rehearsal (when REHEARSAL is set) makes them load the stand-in.
DRIVER_STEPS := $(addprefix gpu-check-,devices calls replay questions)
GPU_CHECK_STEPS += $(DRIVER_STEPS) gpu-check-allocators gpu-check-examples
GPU_CHECK_KIT := build/gpu-check-kit
GPU_BUILD = $(if $(REHEARSAL),build/dev,build/gpu-check)
GPU_COMPILE = cmake --build $(GPU_BUILD) --parallel $(JOBS) --target
TIME_LIMITED := timeout --kill-after=5 120
ON_DRIVER = $(if $(REHEARSAL),LD_LIBRARY_PATH="$(CURDIR)/build/dev/cuda-stand-in:$$LD_LIBRARY_PATH")

# Needs a GPU, a compiler, CMake and the toolkit; no network.
gpu-check: gpu-check-configure
	@$(MAKE) --no-print-directory --keep-going $(GPU_CHECK_STEPS)
	@echo "gpu-check: nothing failed$(if $(REHEARSAL), in this rehearsal on the stand-in driver)."

gpu-check-rehearsal: build-packages
	@$(MAKE) --no-print-directory gpu-check REHEARSAL=1

# For a GPU machine without GoogleTest: make this where there is a network, and take it along.
gpu-check-kit:
	@$(NEED) googletest
	mkdir -p $(GPU_CHECK_KIT) && cp -R /usr/src/googletest $(GPU_CHECK_KIT)

gpu-check-configure:
ifdef REHEARSAL
	cmake --preset dev
	$(GPU_COMPILE) cuda_stand_in
else
	@scripts/configure-gpu-check $(GPU_BUILD) $(GPU_CHECK_KIT) $(JOBS)
endif

# The last breaks the driver's rules on purpose, so it is no step: it runs only when named.
$(DRIVER_STEPS) gpu-check-rule-breaking: gpu-check-%:
	$(GPU_COMPILE) snugfit_gpu_check
	$(ON_DRIVER) $(TIME_LIMITED) $(GPU_BUILD)/bin/snugfit_gpu_check $* traces/gpt2-train.csv

gpu-check-allocators:
	@if grep -q SNUGFIT_BUILD_TESTS:BOOL=ON $(GPU_BUILD)/CMakeCache.txt; then \
		$(GPU_COMPILE) gpu_conformance_test && \
		$(ON_DRIVER) $(TIME_LIMITED) $(GPU_BUILD)/bin/gpu_conformance_test; \
	else \
		echo "NOT RUN: the allocators' suite needs GoogleTest; see make gpu-check-kit." >&2; exit 1; \
	fi

gpu-check-examples: cuda-toolkit
	$(GPU_COMPILE) cuda_examples
ifdef REHEARSAL
	@echo "The examples were compiled. Their kernels need a GPU, so they were not run."
else
	$(TIME_LIMITED) $(GPU_BUILD)/bin/thrust_sort
	$(TIME_LIMITED) $(GPU_BUILD)/bin/cublas_workspace
endif
