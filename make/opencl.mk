.PHONY: bench-opencl

# The OpenCL device needs the headers; its tests and benchmark need the loader and a driver too.
BUILD_PACKAGES += opencl-c-headers ocl-icd-opencl-dev pocl-opencl-icd

bench-opencl: build-packages
	cmake --preset dev
	cmake --build --preset dev --parallel $(JOBS) --target snugfit_bench_opencl
	build/dev/bin/snugfit_bench_opencl
