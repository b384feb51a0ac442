# Compiled once; each device's test program links it and registers its device.
add_library(snugfit_allocator_conformance STATIC suite.cpp block_checks.cpp limit_checks.cpp
                                                 process_checks.cpp stream_checks.cpp)
target_link_libraries(snugfit_allocator_conformance PUBLIC snugfit_test_settings)

snugfit_add_test(allocator_conformance_test host_and_simulated.cpp
                 LIBRARIES snugfit_allocator_conformance)
