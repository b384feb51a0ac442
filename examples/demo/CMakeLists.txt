add_executable(snugfit_demo main.cpp)
target_link_libraries(snugfit_demo PRIVATE snugfit::snugfit)
target_compile_definitions(snugfit_demo PRIVATE SNUGFIT_TRACES_DIR="${PROJECT_SOURCE_DIR}/traces")

if(SNUGFIT_BUILD_TESTS)
  add_test(NAME demo COMMAND snugfit_demo)
endif()
