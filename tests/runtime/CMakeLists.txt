snugfit_add_test(runtime_test adapter_test.cpp config_test.cpp direct_test.cpp guard_test.cpp)
