snugfit_add_test(cuda_not_built_test absent_test.cpp
                 "${PROJECT_SOURCE_DIR}/src/device/cuda/not_built.cpp")
target_compile_definitions(cuda_not_built_test PRIVATE WITHOUT_BACK_END)

if(NOT SNUGFIT_HAS_CUDA)
  if("$ENV{CI}" STREQUAL "true")
    message(FATAL_ERROR "There is no cuda.h, so the CUDA back end cannot be tested")
  endif()
  return()
endif()

snugfit_add_test(cuda_no_driver_test absent_test.cpp)
snugfit_add_test(cuda_test bare_handle_test.cpp capture_test.cpp default_stream_test.cpp
                 device_test.cpp handle_kind_test.cpp pool_test.cpp process_life_test.cpp
                 traces_test.cpp LIBRARIES cuda_stand_in snugfit_device_conformance)
if(SNUGFIT_SANITIZE)
  set_source_files_properties(traces_test.cpp PROPERTIES COMPILE_DEFINITIONS SANITIZED)
endif()

set(suites snugfit_allocator_conformance snugfit_random_programs)
snugfit_add_test(cuda_conformance_test conformance_test.cpp LIBRARIES ${suites} cuda_stand_in)
target_compile_definitions(cuda_conformance_test PRIVATE ON_STAND_IN)

# The same on whichever driver the machine has, for make gpu-check.
add_executable(gpu_conformance_test EXCLUDE_FROM_ALL conformance_test.cpp)
target_include_directories(gpu_conformance_test SYSTEM PRIVATE "${SNUGFIT_CUDA_INCLUDE_DIR}")
target_link_libraries(gpu_conformance_test PRIVATE ${suites} GTest::gtest_main)
add_dependencies(gpu_conformance_test gpu_sharing_test)

foreach(test cuda_conformance_test gpu_conformance_test)
  target_include_directories(${test} PRIVATE "${PROJECT_SOURCE_DIR}/tools")
  target_link_libraries(${test} PRIVATE ${CMAKE_DL_LIBS})
endforeach()
