find_package(benchmark REQUIRED)

add_executable(bench_warm_path warm_path.cpp)
target_link_libraries(bench_warm_path PRIVATE bench_snugfit_contender benchmark::benchmark)
