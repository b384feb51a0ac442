.PHONY: test-packaging bench-opencl

# The OpenCL device needs the headers; its tests and benchmark need the loader and a driver too.
BUILD_PACKAGES += opencl-c-headers ocl-icd-opencl-dev pocl-opencl-icd binutils python3

test: test-packaging

# Builds and runs other people's kinds of project against snugfit, outside the checkout.
test-packaging: build-packages
	@$(NEED) clang
	cmake --preset dev
	cmake --build --preset dev --parallel $(JOBS) --target snugfit snugfit_check_plugin
	JOBS=$(JOBS) tests/packaging/run build/dev

bench-opencl: build-packages
	cmake --preset dev
	cmake --build --preset dev --parallel $(JOBS) --target snugfit_bench_opencl
	build/dev/bin/snugfit_bench_opencl
