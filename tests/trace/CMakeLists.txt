snugfit_add_test(trace_file_test file_test.cpp)
