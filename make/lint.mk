.PHONY: lint lint-cpp lint-workflows format

CXX_FILES = $(call tracked,'*.cpp' '*.hpp' '*.h' '*.c' '*.cu' '*.cuh')

ACTIONLINT_VERSION := 1.7.12
ACTIONLINT := build/actionlint-$(ACTIONLINT_VERSION)

lint: lint-cpp lint-python lint-workflows

# A unity build parses the standard headers once a target. Its sources count as included files,
# so .clang-tidy must match them in HeaderFilterRegex.
lint-cpp: build-packages
	@$(NEED) clang-format clang-tidy
	@clang-format --dry-run --Werror $(CXX_FILES)
	cmake --preset dev -B build/lint -DCMAKE_UNITY_BUILD=ON
	run-clang-tidy -quiet -j $(JOBS) -p build/lint -extra-arg=-Wno-unknown-warning-option
	test 3 = "$$(clang-tidy --quiet tests/layers/misused_locks.cpp -- -std=c++20 -Isrc -Iinclude \
	  2>&1 | grep -c 'error: .*thread-safety')"

# actionlint hands each step's script to shellcheck.
lint-workflows: python-venv
	@$(NEED) ca-certificates shellcheck
	@$(PYTHON) scripts/fetch-conda.py $(ACTIONLINT) actionlint==$(ACTIONLINT_VERSION)
	$(ACTIONLINT)/bin/actionlint .github/workflows/*.yml
	shellcheck .ci/run .github/in-debian scripts/in-bare-root

format:
	@$(NEED) clang-format
	@clang-format -i $(CXX_FILES)
