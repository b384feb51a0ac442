option(SNUGFIT_REQUIRE_CUDA "Fail unless the CUDA back end can be built" OFF)

# Only cuda.h is needed: the driver is loaded at run time.
find_program(SNUGFIT_NVCC nvcc)
cmake_path(GET SNUGFIT_NVCC PARENT_PATH nvcc_folder)
find_path(SNUGFIT_CUDA_INCLUDE_DIR cuda.h
          HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
                "${nvcc_folder}/.."
          PATHS /usr/local/cuda /opt/cuda
          PATH_SUFFIXES include
          DOC "The folder that holds cuda.h; OFF leaves the CUDA back end out")

set(not_built "${CMAKE_CURRENT_LIST_DIR}/not_built.cpp")
file(GLOB back_end "${CMAKE_CURRENT_LIST_DIR}/*.cpp")
list(REMOVE_ITEM back_end "${not_built}" "${CMAKE_CURRENT_LIST_DIR}/backend.cpp")

if(EXISTS "${SNUGFIT_CUDA_INCLUDE_DIR}/cuda.h")
  set(SNUGFIT_HAS_CUDA ON CACHE INTERNAL "")
  set_source_files_properties("${not_built}" PROPERTIES HEADER_FILE_ONLY ON)
  if(NOT SNUGFIT_CUDA_INCLUDE_DIR IN_LIST CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES)
    set_source_files_properties(${back_end} PROPERTIES
                                COMPILE_OPTIONS "-isystem;${SNUGFIT_CUDA_INCLUDE_DIR}")
  endif()
elseif(SNUGFIT_REQUIRE_CUDA)
  message(FATAL_ERROR "SNUGFIT_REQUIRE_CUDA is on, but there is no cuda.h in "
                      "SNUGFIT_CUDA_INCLUDE_DIR (${SNUGFIT_CUDA_INCLUDE_DIR})")
else()
  set(SNUGFIT_HAS_CUDA OFF CACHE INTERNAL "")
  set_source_files_properties(${back_end} PROPERTIES HEADER_FILE_ONLY ON)
  message(STATUS "snugfit: no cuda.h, so the CUDA back end is left out")
endif()
