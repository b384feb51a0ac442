find_package(benchmark REQUIRED)

add_executable(bench_warm_path warm_path.cpp)
target_link_libraries(bench_warm_path PRIVATE bench_snugfit_contender benchmark::benchmark)

add_executable(bench_adapters adapters.cpp)
target_link_libraries(bench_adapters PRIVATE bench_harness benchmark::benchmark)
