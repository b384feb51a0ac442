snugfit_add_test(core_test core_test.cpp)
