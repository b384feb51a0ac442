add_executable(snugfit_decoding decoding.cpp)
target_link_libraries(snugfit_decoding PRIVATE snugfit::snugfit)

if(SNUGFIT_BUILD_TESTS)
  add_test(NAME decoding COMMAND snugfit_decoding)
endif()
