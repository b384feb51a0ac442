#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>

#include <cassert>
#include <snugfit/snugfit.hpp>

namespace {

cl_device_id first_device() {
  cl_platform_id platform = nullptr;
  cl_device_id id = nullptr;
  assert(clGetPlatformIDs(1, &platform, nullptr) == CL_SUCCESS);
  assert(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &id, nullptr) == CL_SUCCESS);
  return id;
}

cl_kernel build_ramp(cl_context context) {
  const char* source =
      "kernel void ramp(global int* to) { to[get_global_id(0)] = get_global_id(0); }";
  cl_program program = clCreateProgramWithSource(context, 1, &source, nullptr, nullptr);
  assert(clBuildProgram(program, 0, nullptr, "", nullptr, nullptr) == CL_SUCCESS);
  return clCreateKernel(program, "ramp", nullptr);
}

}  // namespace

int main() {
  cl_device_id id = first_device();
  cl_context context = clCreateContext(nullptr, 1, &id, nullptr, nullptr, nullptr);
  cl_command_queue queue = clCreateCommandQueueWithProperties(context, id, nullptr, nullptr);
  cl_kernel kernel = build_ramp(context);
  const std::size_t count = 1024;
  const std::size_t bytes = count * sizeof(cl_int);

#include "fragment.inc"

  assert(freed);
  // The pool still holds the freed block's memory, so the kernel's result can be read.
  cl_int ramp[count] = {};
  assert(clEnqueueSVMMemcpy(queue, CL_TRUE, ramp, block, bytes, 0, nullptr, nullptr) == CL_SUCCESS);
  assert(ramp[count - 1] == count - 1);
}
