.PHONY: fuzz fuzz-short fuzzers

MINUTES ?= 15

fuzzers: build-packages
	@$(NEED) clang libclang-rt-dev
	cmake --preset fuzz
	cmake --build build/fuzz --parallel $(JOBS)

# Carries on from the corpora of earlier runs.
fuzz: fuzzers
	tests/fuzz/run build/fuzz $$(($(MINUTES) * 60))

fuzz-short: fuzzers
	rm -rf build/fuzz/corpus
	tests/fuzz/run build/fuzz 15 -seed=1
