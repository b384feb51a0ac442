# nvcc is slow, so these are built only on request: make test-cuda, make gpu-check.
if(NOT SNUGFIT_HAS_CUDA OR NOT SNUGFIT_NVCC)
  return()
endif()

cmake_path(GET SNUGFIT_NVCC PARENT_PATH nvcc_folder)
if(SNUGFIT_WARNINGS_AS_ERRORS)
  set(strictness -Werror=all-warnings)
endif()
add_custom_target(cuda_examples)

function(add_cuda_example name)
  set(program "${PROJECT_BINARY_DIR}/bin/${name}")
  set(source "${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu")
  file(GLOB headers "${PROJECT_SOURCE_DIR}/include/snugfit/*")
  set(library_folder "$<TARGET_FILE_DIR:snugfit>")
  add_custom_command(
    OUTPUT "${program}"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${PROJECT_BINARY_DIR}/bin"
    # Not -Xlinker=-rpath, which nvcc splits at spaces, even within single quotes.
    COMMAND "${CMAKE_COMMAND}" -E env "LD_RUN_PATH=${library_folder}:${nvcc_folder}/../lib64"
            "${SNUGFIT_NVCC}" -std=c++20 -arch=${SNUGFIT_CUDA_ARCHITECTURE} ${strictness}
            "-I${PROJECT_SOURCE_DIR}/include" "${source}" -o "${program}"
            "-L${library_folder}" -lsnugfit ${ARGN}
    DEPENDS "${source}" ${headers}
    VERBATIM)
  add_custom_target(cuda_example_${name} DEPENDS "${program}")
  add_dependencies(cuda_example_${name} snugfit)
  add_dependencies(cuda_examples cuda_example_${name})
endfunction()

add_cuda_example(thrust_sort)
add_cuda_example(cublas_workspace -lcublas)
