add_library(snugfit_random_programs STATIC program_groups.cpp program_requests.cpp program_resizes.cpp
            random_program.cpp refusal_check.cpp shadow_model.cpp workload.cpp)
target_include_directories(snugfit_random_programs PUBLIC ../.. PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(snugfit_random_programs PUBLIC snugfit::snugfit)
if(SNUGFIT_SANITIZE MATCHES "fuzzer")
  # The shadow model takes most of a program's time, and its comparisons cannot guide the fuzzer.
  target_compile_options(snugfit_random_programs PRIVATE -fno-sanitize-coverage=trace-cmp)
else()
  target_compile_options(snugfit_random_programs PRIVATE -O0)
endif()
