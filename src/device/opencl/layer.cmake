# Only the declarations are needed: the driver is loaded at run time.
find_path(SNUGFIT_OPENCL_INCLUDE_DIR CL/cl.h
          DOC "The folder that holds CL/cl.h; OFF leaves the OpenCL device out")

set(with_headers "${CMAKE_CURRENT_LIST_DIR}/driver.cpp" "${CMAKE_CURRENT_LIST_DIR}/opencl_device.cpp")
if(EXISTS "${SNUGFIT_OPENCL_INCLUDE_DIR}/CL/cl.h")
  set(left_out "${CMAKE_CURRENT_LIST_DIR}/not_built.cpp")
  set_source_files_properties(${with_headers} PROPERTIES
                              INCLUDE_DIRECTORIES "${SNUGFIT_OPENCL_INCLUDE_DIR}")
else()
  set(left_out ${with_headers})
  message(STATUS "snugfit: no CL/cl.h, so the OpenCL device is left out")
endif()
set_source_files_properties(${left_out} PROPERTIES HEADER_FILE_ONLY ON)
