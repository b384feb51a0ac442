.PHONY: test-packaging test-bare-root

test: test-packaging

# Builds and runs other people's kinds of project against snugfit, outside the checkout.
test-packaging: build-packages
	@$(NEED) clang
	cmake --preset dev
	cmake --build --preset dev --parallel $(JOBS) --target snugfit snugfit_check_plugin
	JOBS=$(JOBS) tests/shipping/packaging/run build/dev

# Each target starts on a new system, so that none leans on what another installed.
BARE_TARGETS ?= demo test bench
test-bare-root:
	for target in $(BARE_TARGETS); do \
	  rm -rf build/bare-root && scripts/in-bare-root build/bare-root make $$target || exit; \
	done
	rm -rf build/bare-root
