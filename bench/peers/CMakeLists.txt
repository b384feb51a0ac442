add_executable(bench_malloc malloc.cpp)
target_link_libraries(bench_malloc PRIVATE bench_worker)

# A worker for each peer that `make bench` has put in SNUGFIT_PEERS. Other builds have none.
set(SNUGFIT_PEERS "" CACHE STRING "The folders of the installed peers")

# The mock declares some functions without their real parameters, apart from the headers.
set(CMAKE_UNITY_BUILD OFF)

foreach(folder IN LISTS SNUGFIT_PEERS)
  cmake_path(GET folder FILENAME peer)
  string(REGEX REPLACE "-.*" "" peer "${peer}")
  set(${peer}_folder "${folder}")
  add_executable(bench_${peer} ${peer}.cpp)
  target_link_libraries(bench_${peer} PRIVATE bench_worker)
endforeach()

if(vma_folder)
  target_include_directories(bench_vma SYSTEM PRIVATE "${vma_folder}/include")
endif()

if(bfc_folder)
  target_include_directories(bench_bfc SYSTEM PRIVATE "${bfc_folder}/tensorflow/include")
  target_link_libraries(bench_bfc PRIVATE "${bfc_folder}/tensorflow/libtensorflow_framework.so.2")
endif()

if(torch_folder)
  # PyTorch's library asks for this file name and this symbol version.
  add_library(bench_mock_cudart SHARED mock_cudart.cpp mock_cudart_unreached.cpp)
  set_target_properties(bench_mock_cudart PROPERTIES OUTPUT_NAME cudart SOVERSION 12)
  target_link_options(bench_mock_cudart PRIVATE "LINKER:--default-symver")
  target_include_directories(bench_mock_cudart PRIVATE ..)
  target_include_directories(bench_mock_cudart SYSTEM
                             PUBLIC "${torch_folder}/nvidia/cuda_runtime/include"
                                    "${torch_folder}/nvidia/cuda_nvcc/include")

  target_include_directories(bench_torch SYSTEM PRIVATE "${torch_folder}/torch/include")
  target_link_libraries(bench_torch PRIVATE bench_mock_cudart "${torch_folder}/torch/lib/libc10.so"
                                            "${torch_folder}/torch/lib/libc10_cuda.so")
endif()
