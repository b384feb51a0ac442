# The adaptors against real releases of CCCL, on the stand-in driver. make test-cuda fetches the
# releases, and builds and runs these.
if(NOT SNUGFIT_HAS_CUDA OR NOT SNUGFIT_CCCL_RELEASES)
  return()
endif()

add_custom_target(cuda_adaptor_tests)

# Thrust's serial back end runs here; the examples show that nvcc compiles the CUDA one.
function(test_adaptors name definition)
  list(TRANSFORM ARGN PREPEND "${SNUGFIT_CCCL_RELEASES}/")
  set(program cuda_adaptors_${name}_test)
  add_executable(${program} EXCLUDE_FROM_ALL adaptors_test.cpp)
  set_target_properties(${program} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(${program} SYSTEM BEFORE PRIVATE ${ARGN})
  target_compile_definitions(${program} PRIVATE ${definition}
                             THRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP)
  target_link_libraries(${program} PRIVATE snugfit_test_settings GTest::gtest_main cuda_stand_in)
  # CCCL defines functions that need the CUDA runtime, though nothing here calls them.
  target_compile_options(${program} PRIVATE -ffunction-sections)
  target_link_options(${program} PRIVATE LINKER:--gc-sections)
  add_custom_target(run_${program} COMMAND ${program} --gtest_brief=1)
  add_dependencies(cuda_adaptor_tests run_${program})
endfunction()

test_adaptors(cccl_3_0 EXPECTED_CCCL_MINOR=0 nvidia-cuda-cccl-13.0.85/nvidia/cu13/include/cccl)
test_adaptors(cccl_3_1 "EXPECTED_CCCL_MINOR=1;CUDA_API_PER_THREAD_DEFAULT_STREAM"
              nvidia-cuda-cccl-13.1.115/nvidia/cu13/include/cccl)
test_adaptors(rmm WITH_RMM librmm-cu13-26.10.0/librmm/include
              librmm-cu13-26.10.0/librmm/include/rapids)
