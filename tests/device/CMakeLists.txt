if(NOT TARGET snugfit_conformance)
  add_subdirectory("${PROJECT_SOURCE_DIR}/tools/conformance" conformance)
endif()
snugfit_add_test(device_test conformance_test.cpp host_test.cpp simulated_test.cpp stream_test.cpp
                 LIBRARIES snugfit_conformance)
