snugfit_add_test(capi_test boundary_test.cpp callback_test.cpp capi_test.cpp resize_test.cpp)
target_compile_definitions(capi_test PRIVATE VERSION="${PROJECT_VERSION}")
