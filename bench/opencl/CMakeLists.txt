find_package(OpenCL REQUIRED)
add_executable(snugfit_bench_opencl main.cpp)
target_compile_definitions(snugfit_bench_opencl PRIVATE TRACES="${PROJECT_SOURCE_DIR}/traces/")
target_link_libraries(snugfit_bench_opencl PRIVATE bench_harness OpenCL::OpenCL)
