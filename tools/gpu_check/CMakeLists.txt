if(NOT SNUGFIT_HAS_CUDA)
  return()
endif()

add_executable(snugfit_gpu_check latencies.cpp main.cpp probes.cpp replays.cpp)
set_target_properties(snugfit_gpu_check PROPERTIES EXCLUDE_FROM_ALL ON)
target_include_directories(snugfit_gpu_check SYSTEM PRIVATE "${SNUGFIT_CUDA_INCLUDE_DIR}")
target_link_libraries(snugfit_gpu_check PRIVATE snugfit_conformance ${CMAKE_DL_LIBS})
