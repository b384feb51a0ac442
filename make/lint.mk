.PHONY: lint lint-cpp format

CXX_FILES = $(shell git ls-files '*.cpp' '*.hpp' '*.h' '*.c' '*.cu' '*.cuh')

lint: lint-cpp lint-python

lint-cpp: build-packages
	@$(NEED) clang-format clang-tidy python3
	@clang-format --dry-run --Werror $(CXX_FILES)
	cmake --preset dev
	run-clang-tidy -quiet -j $(JOBS) -p build/dev -extra-arg=-Wno-unknown-warning-option

format:
	@$(NEED) clang-format
	@clang-format -i $(CXX_FILES)
