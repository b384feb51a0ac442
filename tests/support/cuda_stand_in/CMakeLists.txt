if(NOT SNUGFIT_HAS_CUDA)
  return()
endif()

# In a folder of its own, so that only the programs that ask for it find it.
set(sources capture.cpp contexts.cpp ipc.cpp mapping.cpp memory.cpp pages.cpp sharing.cpp state.cpp
            streams.cpp)
add_library(cuda_stand_in SHARED ${sources})
set_target_properties(cuda_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/cuda-stand-in")
target_compile_options(cuda_stand_in PRIVATE -O0)
target_include_directories(cuda_stand_in SYSTEM PUBLIC "${SNUGFIT_CUDA_INCLUDE_DIR}")
target_link_options(cuda_stand_in PRIVATE "LINKER:-z,nodelete")

add_library(nvml_stand_in SHARED nvml.cpp)
set_target_properties(nvml_stand_in PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/cuda-stand-in")
add_dependencies(cuda_stand_in nvml_stand_in)

if(SNUGFIT_HAS_GOOGLETEST)
  add_executable(cuda_stand_in_peer peer.cpp)
  target_link_libraries(cuda_stand_in_peer PRIVATE cuda_stand_in)
  target_compile_options(cuda_stand_in_peer PRIVATE -O0)

  snugfit_add_test(cuda_stand_in_test sharing_test.cpp stand_in_test.cpp LIBRARIES cuda_stand_in)
  add_dependencies(cuda_stand_in_test cuda_stand_in_peer)
  target_compile_definitions(cuda_stand_in_test
                             PRIVATE PEER_PROGRAM="$<TARGET_FILE:cuda_stand_in_peer>")
endif()

set(SNUGFIT_TORCH_PACKAGES "" CACHE PATH "The site-packages folder of PyTorch and its CUDA headers")
if(NOT EXISTS "${SNUGFIT_TORCH_PACKAGES}/nvidia/cu13/include")
  return()
endif()

# The Python tests preload this.
add_library(cuda_runtime_stand_in MODULE runtime.cpp)
target_link_libraries(cuda_runtime_stand_in PRIVATE cuda_stand_in)
target_include_directories(cuda_runtime_stand_in PRIVATE ../..)
target_include_directories(cuda_runtime_stand_in SYSTEM PRIVATE
                           "${SNUGFIT_TORCH_PACKAGES}/nvidia/cu13/include"
                           "${SNUGFIT_TORCH_PACKAGES}/triton/backends/nvidia/include")
target_compile_options(cuda_runtime_stand_in PRIVATE -O0)
set_target_properties(cuda_runtime_stand_in PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/cuda-stand-in")
