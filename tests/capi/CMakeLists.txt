snugfit_add_test(capi_test capi_test.cpp)
target_compile_definitions(capi_test PRIVATE VERSION="${PROJECT_VERSION}")
