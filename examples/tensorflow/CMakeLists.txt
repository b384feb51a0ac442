set(SNUGFIT_TENSORFLOW_DIR "" CACHE PATH "The folder of the installed tensorflow package")
if(NOT EXISTS "${SNUGFIT_TENSORFLOW_DIR}/libtensorflow_framework.so.2")
  return()
endif()

add_library(tensorflow_device MODULE pluggable_device.cpp)
target_include_directories(tensorflow_device SYSTEM PRIVATE "${SNUGFIT_TENSORFLOW_DIR}/include")
target_link_libraries(tensorflow_device
                      PRIVATE snugfit::snugfit "${SNUGFIT_TENSORFLOW_DIR}/libtensorflow_framework.so.2")
