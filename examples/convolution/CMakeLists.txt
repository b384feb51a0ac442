add_executable(snugfit_convolution convolution.cpp)
target_link_libraries(snugfit_convolution PRIVATE snugfit::snugfit)

if(SNUGFIT_BUILD_TESTS)
  add_test(NAME convolution COMMAND snugfit_convolution)
  add_test(NAME convolution_guarded COMMAND snugfit_convolution)
  set_tests_properties(convolution_guarded
                       PROPERTIES ENVIRONMENT "SNUGFIT_CONF=allocator=direct,guard=on")
  # Both algorithms must have had their turn.
  set_tests_properties(convolution PROPERTIES FAIL_REGULAR_EXPRESSION " (0|24) used im2col")
endif()
