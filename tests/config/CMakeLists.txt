snugfit_add_test(config_test config_test.cpp)
