# How much the tests would notice. Neither command is part of CI.
.PHONY: mutants coverage

mutants: build-packages
	cmake --preset dev
	cmake --build --preset dev --parallel $(JOBS) \
	  --target pool_test pool_heap_test pool_property_test allocator_test cache_test
	python3 scripts/plant-faults.py build/dev

# Only the library is instrumented; the dev preset's test programs load it in place of their own.
coverage: build-packages
	@$(NEED) gcovr
	cmake --preset dev
	cmake --build --preset dev --parallel $(JOBS)
	cmake --preset coverage
	cmake --build build/coverage --parallel $(JOBS) --target snugfit
	find build/coverage -name '*.gcda' -delete
	LD_LIBRARY_PATH=$(CURDIR)/build/coverage/src ctest --preset dev --parallel $(JOBS)
	gcovr -j $(JOBS) --filter src/ --filter include/ --txt --fail-under-line 90 build/coverage
