# Only CUDA memory can be shared.
if(NOT SNUGFIT_HAS_CUDA)
  return()
endif()

add_executable(cuda_sharing_peer peer.cpp)
target_link_libraries(cuda_sharing_peer PRIVATE snugfit_test_settings)

set(on_any_driver blocks_test.cpp capi_test.cpp holds_test.cpp refusals_test.cpp)
snugfit_add_test(cuda_sharing_test ${on_any_driver} driver_test.cpp LIBRARIES cuda_stand_in)
target_compile_definitions(cuda_sharing_test
                           PRIVATE STAND_IN_FOLDER="$<TARGET_FILE_DIR:cuda_stand_in>")

add_executable(gpu_sharing_test EXCLUDE_FROM_ALL ${on_any_driver})
target_include_directories(gpu_sharing_test SYSTEM PRIVATE "${SNUGFIT_CUDA_INCLUDE_DIR}")
target_link_libraries(gpu_sharing_test PRIVATE snugfit_test_settings GTest::gtest_main)

foreach(test cuda_sharing_test gpu_sharing_test)
  add_dependencies(${test} cuda_sharing_peer)
  target_compile_definitions(${test} PRIVATE PEER_PROGRAM="$<TARGET_FILE:cuda_sharing_peer>")
endforeach()
