# Each command sets up what it needs. Further commands live in make/*.mk.
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
NEED := scripts/need-packages
BUILD_PACKAGES := g++ cmake ninja-build ccache pkg-config libgtest-dev libbenchmark-dev binutils python3
# $(call tracked,PATTERNS) lists the files that git knows of.
tracked = $(or $(shell $(NEED) git >&2 && git ls-files $(1)),$(error This needs a git checkout))

.DEFAULT_GOAL := demo
.NOTPARALLEL:
.PHONY: demo test test-cpp test-asan test-tsan build-packages clean

# With any compiler and CMake at hand, it needs no root and no network.
demo:
	@command -v $(or $(filter-out g++,$(CXX)),c++) >/dev/null || $(NEED) g++
	@command -v cmake >/dev/null || $(NEED) cmake
	cmake --preset release
	cmake --build --preset release --parallel $(JOBS) --target snugfit_demo
	build/release/bin/snugfit_demo

test: test-cpp

build-packages:
	@$(NEED) $(BUILD_PACKAGES)

define run_preset
	cmake --preset $(1)
	cmake --build --preset $(1) --parallel $(JOBS)
	ctest --preset $(1) --parallel $(JOBS)
endef

test-cpp: build-packages
	$(call run_preset,dev)

test-asan test-tsan: test-%: build-packages
	$(call run_preset,$*)

clean:
	rm -rf build

include $(sort $(wildcard make/*.mk))
