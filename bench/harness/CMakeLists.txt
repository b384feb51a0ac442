find_package(Threads REQUIRED)

# All that a program needs to time a contender on a real device. It asks for no recent glibc.
add_library(bench_replay STATIC clock.cpp workload.cpp)
target_include_directories(bench_replay PUBLIC ..)
target_link_libraries(bench_replay PUBLIC snugfit::snugfit)

add_library(bench_harness STATIC host.cpp)
target_link_libraries(bench_harness PUBLIC bench_replay Threads::Threads)

# With one contender's source, this makes a worker program.
add_library(bench_worker STATIC fairness.cpp limits.cpp rounds.cpp speed.cpp worker.cpp)
target_link_libraries(bench_worker PUBLIC bench_harness)
