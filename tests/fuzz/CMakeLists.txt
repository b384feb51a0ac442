if(NOT SNUGFIT_SANITIZE MATCHES "fuzzer")
  # Never built here, but known to clang-tidy and to editors.
  add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL entry.cpp options.cpp programs.cpp trace.cpp)
  target_link_libraries(fuzz_sources PRIVATE snugfit_test_settings)
  set_target_properties(fuzz_sources PROPERTIES UNITY_BUILD OFF)
  return()
endif()

foreach(name options programs trace)
  add_executable(fuzz_${name} entry.cpp ${name}.cpp)
  target_include_directories(fuzz_${name} PRIVATE "${PROJECT_SOURCE_DIR}/src")
  target_link_libraries(fuzz_${name} PRIVATE snugfit_random_programs)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()
