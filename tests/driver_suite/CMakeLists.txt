add_library(snugfit_driver_suite STATIC driver_suite.cpp)
target_link_libraries(snugfit_driver_suite PUBLIC snugfit_test_settings snugfit_conformance
                      snugfit_allocator_conformance snugfit_property)
string(COMPARE NOTEQUAL "${SNUGFIT_SANITIZE}" "" sanitized)
target_compile_definitions(snugfit_driver_suite PRIVATE SANITIZED=${sanitized})
