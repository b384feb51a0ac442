add_executable(bench_soak mixed_load.cpp soak.cpp)
target_link_libraries(bench_soak PRIVATE bench_harness)

if(SNUGFIT_BUILD_TESTS)
  # Too short to judge flatness: it keeps the workload running, and the pool whole under it.
  add_test(NAME bench_soak COMMAND bench_soak 100000)
endif()
