.PHONY: bench bench-docs bench-warm-path bench-adapters bench-growth bench-queries soak
.PHONY: bench-build bench-tools test-bench

# PARTS and CONTENDERS narrow a run; docs/benchmarks.md lists their values.
TRACES ?= traces/*.csv
# Traces that are too slow to time, and are only counted.
LONG_TRACES ?=
BENCH_CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/snugfit/bench
BENCH_VENV := $(BENCH_CACHE)/venv
BENCH_BUILD := build/bench
BENCH_COMPARE := PYTHONPATH=bench "$(BENCH_VENV)/bin/python" -m compare --build $(BENCH_BUILD)

bench: bench-build bench-tools
	@$(BENCH_COMPARE) run --cache "$(BENCH_CACHE)" $(if $(PARTS),--parts $(PARTS)) \
		$(if $(CONTENDERS),--contenders $(CONTENDERS)) $(if $(ROUNDS),--rounds $(ROUNDS)) \
		$(if $(LONG_TRACES),--long-traces $(LONG_TRACES)) -- $(TRACES)

# Rewrites the measured parts of both pages from the last run, which must be a full one.
bench-docs: bench-tools
	@$(BENCH_COMPARE) docs docs/benchmarks.md README.md

bench-warm-path: bench-build
	cmake --build $(BENCH_BUILD) --parallel $(JOBS) --target bench_warm_path
	$(BENCH_BUILD)/bin/bench_warm_path $(TRACES)

bench-adapters: bench-build
	cmake --build $(BENCH_BUILD) --parallel $(JOBS) --target bench_adapters
	$(BENCH_BUILD)/bin/bench_adapters

# DEVICE is any that maps pages and has streams. LIMIT is 1GiB unless given.
bench-growth: bench-build
	cmake --build $(BENCH_BUILD) --parallel $(JOBS) --target bench_growth
	$(BENCH_BUILD)/bin/bench_growth "$(or $(DEVICE),host)" $(LIMIT)

bench-queries: bench-build
	cmake --build $(BENCH_BUILD) --parallel $(JOBS) --target bench_queries
	$(BENCH_BUILD)/bin/bench_queries

soak: bench-build
	cmake --build $(BENCH_BUILD) --parallel $(JOBS) --target bench_soak
	$(BENCH_BUILD)/bin/bench_soak $(OPERATIONS)

bench-build: build-packages
	@cmake --preset release -B $(BENCH_BUILD) -G Ninja --log-level=WARNING \
		-DSNUGFIT_BUILD_BENCHMARKS=ON -DSNUGFIT_BUILD_EXAMPLES=OFF >/dev/null

bench-tools:
	@cmp -s bench/requirements.txt "$(BENCH_VENV)/requirements.txt" || { \
		$(NEED) python3 python3-venv && python3 -m venv "$(BENCH_VENV)" && \
		"$(BENCH_VENV)/bin/pip" install --quiet -r bench/requirements.txt && \
		cp bench/requirements.txt "$(BENCH_VENV)"; }

test: test-bench

test-bench: python-venv
	PYTHONPATH=bench $(PYTHON) -m pytest tests/tools/bench
