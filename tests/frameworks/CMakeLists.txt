snugfit_add_test(shim_lock_test shim_lock_test.cpp)
target_include_directories(shim_lock_test PRIVATE "${PROJECT_SOURCE_DIR}/python/snugfit/hooks/shims")

if(TARGET with_onnxruntime)
  add_executable(onnxruntime_adaptors onnxruntime_adaptors.cpp)
  target_link_libraries(onnxruntime_adaptors PRIVATE with_onnxruntime GTest::gtest_main)
endif()
