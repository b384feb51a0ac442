snugfit_add_test(trace_test draft_test.cpp file_test.cpp group_test.cpp origins_test.cpp
                 recorder_test.cpp replay_test.cpp resize_test.cpp)

# These long replays use one thread, so ThreadSanitizer would only slow them down.
if(NOT SNUGFIT_SANITIZE STREQUAL "thread")
  target_sources(trace_test PRIVATE recorded_traces_test.cpp)
endif()
