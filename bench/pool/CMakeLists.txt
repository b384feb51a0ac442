add_library(bench_snugfit_contender OBJECT snugfit.cpp)
target_link_libraries(bench_snugfit_contender PUBLIC bench_harness)

add_executable(bench_snugfit call_tape.cpp commands.cpp device_time.cpp scaling.cpp
                             scaling_cases.cpp)
target_link_libraries(bench_snugfit PRIVATE bench_snugfit_contender bench_worker)
