snugfit_add_test(runtime_test adapter_test.cpp config_test.cpp direct_test.cpp guard_test.cpp)
snugfit_add_test(runtime_stress_test stress_test.cpp ../support/failing_heap.cpp
                 LIBRARIES snugfit_property)
