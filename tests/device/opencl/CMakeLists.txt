find_package(OpenCL REQUIRED)

snugfit_add_test(opencl_test opencl_test.cpp kernels.cpp
                 LIBRARIES snugfit_whole_suite OpenCL::OpenCL)
target_compile_definitions(opencl_test PRIVATE WITHOUT_SVM="$<TARGET_FILE:opencl_without_svm>"
                           STRICT_SIZES="$<TARGET_FILE:opencl_strict_sizes>")
set_tests_properties(opencl_test PROPERTIES
                     ENVIRONMENT "POCL_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/kernel-cache")

# Each stands between snugfit and the real driver, to describe a lesser device.
foreach(kind without_svm strict_sizes)
  add_library(opencl_${kind} MODULE lesser_device.c)
  target_compile_definitions(opencl_${kind} PRIVATE REAL_LIBRARY="${OpenCL_LIBRARY}" IS_${kind})
  target_link_options(opencl_${kind} PRIVATE "LINKER:--no-as-needed")
  target_link_libraries(opencl_${kind} PRIVATE OpenCL::OpenCL ${CMAKE_DL_LIBS})
  add_dependencies(opencl_test opencl_${kind})
endforeach()
