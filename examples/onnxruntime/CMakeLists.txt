find_path(SNUGFIT_ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(SNUGFIT_ONNXRUNTIME_LIBRARY onnxruntime)
if(NOT EXISTS "${SNUGFIT_ONNXRUNTIME_INCLUDE_DIR}" OR NOT EXISTS "${SNUGFIT_ONNXRUNTIME_LIBRARY}")
  return()
endif()

add_library(with_onnxruntime INTERFACE)
target_include_directories(with_onnxruntime SYSTEM INTERFACE "${SNUGFIT_ONNXRUNTIME_INCLUDE_DIR}")
target_link_libraries(with_onnxruntime INTERFACE snugfit::snugfit "${SNUGFIT_ONNXRUNTIME_LIBRARY}")

add_executable(onnxruntime_in_c embed.c)
add_executable(onnxruntime_in_cpp embed.cpp)
target_link_libraries(onnxruntime_in_c PRIVATE with_onnxruntime)
target_link_libraries(onnxruntime_in_cpp PRIVATE with_onnxruntime)
