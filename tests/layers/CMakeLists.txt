add_test(NAME layers COMMAND "${SNUGFIT_PYTHON3}" "${CMAKE_CURRENT_SOURCE_DIR}/test_layers.py")
