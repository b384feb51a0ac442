# The checks here can harm a device that others use, so they are in no library that another program
# could link.
add_executable(snugfit_check_plugin main.cpp isolation.cpp capacity_checks.cpp fork_checks.cpp
               ordering_checks.cpp unmapping_checks.cpp)
target_include_directories(snugfit_check_plugin PRIVATE ..)
target_link_libraries(snugfit_check_plugin PRIVATE snugfit::snugfit snugfit_device_conformance)
# The driver's speed is what matters here, and unoptimised code is quicker to compile.
target_compile_options(snugfit_check_plugin PRIVATE -O0)
