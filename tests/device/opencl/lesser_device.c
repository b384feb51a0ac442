/* An OpenCL library whose devices have no shared virtual memory, or else strict sizes. Every other
 * function is found in the real library, which this one is linked to. */
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>
#include <dlfcn.h>
#include <string.h>

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info question, size_t bytes, void* answer,
                       size_t* answer_bytes) {
  __typeof__(clGetDeviceInfo)* real = dlsym(dlopen(REAL_LIBRARY, RTLD_NOW), "clGetDeviceInfo");
  const cl_int code = real(device, question, bytes, answer, answer_bytes);
#ifdef IS_without_svm
  if (question == CL_DEVICE_SVM_CAPABILITIES) memset(answer, 0, bytes);
#else
  if (question == CL_DEVICE_MEM_BASE_ADDR_ALIGN) *(cl_uint*)answer = 4096 * 8;
  if (question == CL_DEVICE_MAX_MEM_ALLOC_SIZE) *(cl_ulong*)answer = 8 << 20;
#endif
  return code;
}
