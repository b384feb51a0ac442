snugfit_add_test(runtime_test adapter_test.cpp adapter_heap_test.cpp memory_resource_test.cpp
                 scratch_test.cpp ../support/failing_heap.cpp)
