# Builds and runs each ```cpp and ```c block of the README and the docs that has a main().
#
# If the line "It prints:" and a ```text block follow, the output must be exactly that. An example
# that needs a GPU is only compiled: put <!-- compile only --> on the line above it.

function(add_example source)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME name)
  add_executable(${name} "${source}")
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE snugfit::snugfit)
  add_dependencies(doc_examples ${name})
  if(EXISTS "${folder}/expected")
    add_test(NAME ${name} WORKING_DIRECTORY "${folder}"
             COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:${name}>
                     -P "${CMAKE_CURRENT_SOURCE_DIR}/run_example.cmake")
    set_tests_properties(${name} PROPERTIES TIMEOUT 300)
  endif()
endfunction()

file(GLOB inputs CONFIGURE_DEPENDS
     "${PROJECT_SOURCE_DIR}/*.md" "${PROJECT_SOURCE_DIR}/docs/*.md" *.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${inputs})

execute_process(COMMAND "${SNUGFIT_PYTHON3}" "${CMAKE_CURRENT_SOURCE_DIR}/write_examples.py"
                        "${PROJECT_SOURCE_DIR}" "${CMAKE_CURRENT_BINARY_DIR}"
                OUTPUT_VARIABLE sources COMMAND_ERROR_IS_FATAL ANY)
if(NOT sources)
  message(FATAL_ERROR "No example was found in the manual.")
endif()

add_custom_target(doc_examples)
foreach(source ${sources})
  add_example("${source}")
endforeach()

snugfit_add_test(toy_device_test toy_device_test.cpp "${CMAKE_CURRENT_BINARY_DIR}/toy_device.cpp"
                 LIBRARIES snugfit_whole_suite)
