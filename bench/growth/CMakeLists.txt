add_executable(bench_growth growing_caches.cpp main.cpp)
target_link_libraries(bench_growth PRIVATE bench_harness)

add_executable(bench_queries queries.cpp)
target_link_libraries(bench_queries PRIVATE bench_harness)

if(SNUGFIT_BUILD_TESTS)
  # Too small to judge: it keeps the benchmark running, and reads every cache back.
  add_test(NAME bench_growth COMMAND bench_growth host 64MiB)
endif()
