find_package(Threads REQUIRED)

add_library(bench_harness STATIC host.cpp workload.cpp)
target_include_directories(bench_harness PUBLIC ..)
target_link_libraries(bench_harness PUBLIC snugfit::snugfit Threads::Threads)

# With one contender's source, this makes a worker program.
add_library(bench_worker STATIC worker.cpp)
target_link_libraries(bench_worker PUBLIC bench_harness)
