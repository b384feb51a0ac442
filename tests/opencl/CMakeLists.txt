find_package(OpenCL REQUIRED)

# Stands between snugfit and the real driver, to describe a lesser device.
add_library(opencl_without_svm MODULE without_svm.c)
target_compile_definitions(opencl_without_svm PRIVATE REAL_LIBRARY="${OpenCL_LIBRARY}")
target_link_options(opencl_without_svm PRIVATE "LINKER:--no-as-needed")
target_link_libraries(opencl_without_svm PRIVATE OpenCL::OpenCL ${CMAKE_DL_LIBS})

snugfit_add_test(opencl_test opencl_test.cpp kernels.cpp
                 LIBRARIES snugfit_driver_suite OpenCL::OpenCL)
target_compile_definitions(opencl_test PRIVATE WITHOUT_SVM="$<TARGET_FILE:opencl_without_svm>")
add_dependencies(opencl_test opencl_without_svm)
set_tests_properties(opencl_test PROPERTIES
                     ENVIRONMENT "POCL_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/kernel-cache")
