snugfit_add_test(device_test host_test.cpp simulated_test.cpp stream_test.cpp)
