snugfit_add_test(shim_lock_test shim_lock_test.cpp)
target_include_directories(shim_lock_test PRIVATE "${PROJECT_SOURCE_DIR}/python/snugfit/hooks/shims")

if(TARGET with_onnxruntime)
  add_executable(onnxruntime_adaptors onnxruntime_adaptors.cpp)
  target_link_libraries(onnxruntime_adaptors PRIVATE with_onnxruntime GTest::gtest_main)
endif()

set(SNUGFIT_TORCH_PACKAGES "" CACHE PATH "The site-packages folder of PyTorch and its CUDA headers")
if(NOT TARGET cuda_stand_in OR NOT EXISTS "${SNUGFIT_TORCH_PACKAGES}/nvidia/cu13/include")
  return()
endif()

# The Python tests preload this.
add_library(cuda_runtime_stand_in MODULE cuda_runtime_stand_in.cpp)
target_link_libraries(cuda_runtime_stand_in PRIVATE cuda_stand_in)
target_include_directories(cuda_runtime_stand_in PRIVATE ..)
target_include_directories(cuda_runtime_stand_in SYSTEM PRIVATE
                           "${SNUGFIT_TORCH_PACKAGES}/nvidia/cu13/include"
                           "${SNUGFIT_TORCH_PACKAGES}/triton/backends/nvidia/include")
target_compile_options(cuda_runtime_stand_in PRIVATE -O0)
set_target_properties(cuda_runtime_stand_in PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/cuda-stand-in")
