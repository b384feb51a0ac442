snugfit_add_test(guard_test guard_test.cpp)
