snugfit_add_test(trace_test file_test.cpp recorded_traces_test.cpp recorder_test.cpp
                 replay_test.cpp)
