if(NOT SNUGFIT_HAS_CUDA)
  return()
endif()

if(NOT SNUGFIT_BUILD_BENCHMARKS)
  add_subdirectory("${PROJECT_SOURCE_DIR}/bench/harness" harness EXCLUDE_FROM_ALL)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(snugfit_gpu_probe EXCLUDE_FROM_ALL ${sources}
               "${PROJECT_SOURCE_DIR}/bench/growth/growing_caches.cpp")
target_include_directories(snugfit_gpu_probe SYSTEM PRIVATE "${SNUGFIT_CUDA_INCLUDE_DIR}")
target_link_libraries(snugfit_gpu_probe PRIVATE bench_replay snugfit_device_conformance ${CMAKE_DL_LIBS})

# The probe loads its kernel from a file, so that the rest of it needs no nvcc.
if(SNUGFIT_NVCC)
  set(kernel "${PROJECT_BINARY_DIR}/gpu_probe.fatbin")
  add_custom_command(
    OUTPUT "${kernel}"
    COMMAND "${SNUGFIT_NVCC}" -fatbin -arch=${SNUGFIT_CUDA_ARCHITECTURE}
            "${CMAKE_CURRENT_SOURCE_DIR}/kernel.cu" -o "${kernel}"
    DEPENDS kernel.cu kernel.hpp
    VERBATIM)
  add_custom_target(snugfit_gpu_probe_kernel DEPENDS "${kernel}")
endif()
