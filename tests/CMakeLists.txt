set(SNUGFIT_GOOGLETEST_SOURCE "" CACHE PATH "GoogleTest's source, to use in place of the machine's")
option(SNUGFIT_REQUIRE_GOOGLETEST "Fail without GoogleTest, rather than build the stand-ins alone" ON)
mark_as_advanced(SNUGFIT_GOOGLETEST_SOURCE SNUGFIT_REQUIRE_GOOGLETEST)
if(SNUGFIT_GOOGLETEST_SOURCE)
  set(BUILD_GMOCK OFF CACHE BOOL "")
  add_subdirectory("${SNUGFIT_GOOGLETEST_SOURCE}" googletest EXCLUDE_FROM_ALL)
elseif(SNUGFIT_REQUIRE_GOOGLETEST)
  find_package(GTest REQUIRED)
else()
  find_package(GTest QUIET)
endif()

# Test code is left unoptimised and joined into one file a target, which makes it several times
# quicker to compile.
set(CMAKE_UNITY_BUILD ON)

if(NOT TARGET GTest::gtest)
  set(SNUGFIT_HAS_GOOGLETEST OFF CACHE INTERNAL "")
  snugfit_add_folders(support/cuda_stand_in)
  return()
endif()
set(SNUGFIT_HAS_GOOGLETEST ON CACHE INTERNAL "")

find_program(SNUGFIT_PYTHON3 python3 REQUIRED)

add_library(snugfit_test_settings INTERFACE)
target_compile_options(snugfit_test_settings INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:-O0>")
target_include_directories(snugfit_test_settings INTERFACE . "${PROJECT_SOURCE_DIR}/src")
target_compile_definitions(snugfit_test_settings
                           INTERFACE SNUGFIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(snugfit_test_settings INTERFACE snugfit::snugfit GTest::gtest)

# snugfit_add_test(NAME source... [LIBRARIES library...]) makes one GoogleTest program.
function(snugfit_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" LIBRARIES)
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE snugfit_test_settings GTest::gtest_main ${arg_LIBRARIES})
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 900)
endfunction()

set(SNUGFIT_ONLY_TEST_FOLDERS "" CACHE STRING "The folders of tests/ to build, if not all")
mark_as_advanced(SNUGFIT_ONLY_TEST_FOLDERS)
if(SNUGFIT_ONLY_TEST_FOLDERS)
  snugfit_add_folders(${SNUGFIT_ONLY_TEST_FOLDERS})
else()
  snugfit_add_folders(* allocator/* device/* runtime/* shipping/* support/*)
endif()
