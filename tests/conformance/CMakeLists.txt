# Compiled once; each device's test program links them and registers its device.
add_library(snugfit_allocator_conformance STATIC allocator/suite.cpp allocator/block_checks.cpp
            allocator/limit_checks.cpp allocator/process_checks.cpp allocator/stream_checks.cpp)
target_link_libraries(snugfit_allocator_conformance PUBLIC snugfit_test_settings)

add_library(snugfit_whole_suite STATIC whole_suite.cpp)
target_link_libraries(snugfit_whole_suite PUBLIC snugfit_device_conformance
                      snugfit_allocator_conformance snugfit_random_programs)
string(COMPARE NOTEQUAL "${SNUGFIT_SANITIZE}" "" sanitized)
target_compile_definitions(snugfit_whole_suite PRIVATE SANITIZED=${sanitized})

snugfit_add_test(conformance_test backends_test.cpp device_checks_test.cpp
                 LIBRARIES snugfit_whole_suite)
