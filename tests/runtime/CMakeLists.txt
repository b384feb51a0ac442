snugfit_add_test(adapter_test adapter_test.cpp adapter_heap_test.cpp memory_resource_test.cpp
                 scratch_test.cpp ../support/failing_heap.cpp)
snugfit_add_test(runtime_test config_test.cpp direct_test.cpp guard_test.cpp)
snugfit_add_test(neighbour_test automatic_limit_test.cpp explanation_test.cpp
                 interruption_test.cpp process_test.cpp)
snugfit_add_test(runtime_stress_test stress_test.cpp ../support/failing_heap.cpp
                 LIBRARIES snugfit_property)
snugfit_add_test(cache_test figures_test.cpp pressure_test.cpp resize_test.cpp)
