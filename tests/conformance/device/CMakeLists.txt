# These checks also run on real GPUs. One that touches unmapped memory, fills the device or forks
# belongs in tools/check_plugin.
add_library(snugfit_device_conformance STATIC checking.cpp device_conformance.cpp
            memory_checks.cpp stream_checks.cpp)
target_include_directories(snugfit_device_conformance PUBLIC ../..)
find_package(Threads REQUIRED)
target_link_libraries(snugfit_device_conformance PUBLIC snugfit::snugfit PRIVATE Threads::Threads)
# The driver's speed is what matters here, and unoptimised code is quicker to compile.
target_compile_options(snugfit_device_conformance PRIVATE -O0)
