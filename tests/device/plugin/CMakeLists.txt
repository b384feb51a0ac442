set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

snugfit_add_test(plugin_test plugin_test.cpp LIBRARIES snugfit_whole_suite remote_plugin)
snugfit_add_test(checker_test checker_test.cpp)
foreach(test plugin_test checker_test)
  target_compile_definitions(${test} PRIVATE PLUGINS="${CMAKE_CURRENT_BINARY_DIR}/"
                             ACME="$<TARGET_FILE:acme>")
  add_dependencies(${test} acme)
endforeach()
target_compile_definitions(checker_test PRIVATE CHECKER="$<TARGET_FILE:snugfit_check_plugin>")
add_dependencies(checker_test snugfit_check_plugin breakable_plugin)
# ThreadSanitizer makes it thirty times slower, and plugin_test has the plug-in device's threads.
if(SNUGFIT_SANITIZE STREQUAL "thread")
  set_tests_properties(checker_test PROPERTIES DISABLED ON)
endif()

add_library(remote_plugin SHARED remote_plugin.cpp)
target_include_directories(remote_plugin PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(remote_plugin PRIVATE snugfit::snugfit)

add_library(breakable_plugin MODULE breakable_plugin.cpp)
set_target_properties(breakable_plugin PROPERTIES PREFIX "" OUTPUT_NAME breakable)
target_link_libraries(breakable_plugin PRIVATE snugfit::snugfit remote_plugin)

foreach(kind no_plugin null_table newer_major no_deallocate misaligned overlapping crashing hanging
             older minor_1 newer_minor)
  add_library(${kind}_plugin MODULE odd_plugin.c)
  set_target_properties(${kind}_plugin PROPERTIES PREFIX "" OUTPUT_NAME ${kind})
  target_compile_definitions(${kind}_plugin PRIVATE KIND=${kind} IS_${kind})
  target_include_directories(${kind}_plugin PRIVATE "${PROJECT_SOURCE_DIR}/include")
  add_dependencies(plugin_test ${kind}_plugin)
  add_dependencies(checker_test ${kind}_plugin)
endforeach()
