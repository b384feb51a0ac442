.PHONY: cuda-headers cuda-toolkit test-cuda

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
	cmake --build --preset dev --parallel $(JOBS) \
		--target cuda_adaptor_tests cuda_examples snugfit_gpu_probe
