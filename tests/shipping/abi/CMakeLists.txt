# A static library has no export list.
if(BUILD_SHARED_LIBS)
  add_test(NAME abi COMMAND "${SNUGFIT_PYTHON3}" "${CMAKE_CURRENT_SOURCE_DIR}/test_abi.py")
  set_tests_properties(abi PROPERTIES
                       ENVIRONMENT "SNUGFIT_LIBRARY=$<TARGET_FILE:snugfit>;CC=${CMAKE_C_COMPILER}")
endif()
