#pragma once

#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>

#include <string>
#include <vector>

#include "device/driver_life.hpp"

// clang-format off
#define SNUGFIT_OPENCL_FUNCTIONS(X)                                                    \
  X(clGetPlatformIDs) X(clGetDeviceIDs) X(clGetDeviceInfo)                             \
  X(clCreateContext) X(clGetContextInfo) X(clRetainContext) X(clReleaseContext)        \
  X(clSVMAlloc) X(clSVMFree) X(clEnqueueSVMMemcpy) X(clEnqueueSVMMemFill)              \
  X(clCreateCommandQueueWithProperties) X(clGetCommandQueueInfo)                       \
  X(clReleaseCommandQueue) X(clFlush) X(clFinish)                                      \
  X(clEnqueueMarkerWithWaitList) X(clEnqueueBarrierWithWaitList)                       \
  X(clGetEventInfo) X(clWaitForEvents) X(clReleaseEvent)
// clang-format on

namespace snugfit::detail {

/// The functions of an OpenCL library that was loaded at run time.
struct OpenClDriver {
  static Result<OpenClDriver> load(const std::string& path);

  /// The devices of `context`, or with none those of every platform.
  Result<std::vector<cl_device_id>> devices(cl_context context) const;
  /// Empty if the device does not answer.
  std::string device_text(cl_device_id device, cl_device_info question) const;
  /// `Number` is the type that OpenCL gives the answer. 0 if the device does not know the question.
  template <typename Number = cl_ulong>
  Number device_number(cl_device_id device, cl_device_info question) const {
    Number number = 0;
    const cl_int code = clGetDeviceInfo(device, question, sizeof number, &number, nullptr);
    return code == CL_SUCCESS ? number : 0;
  }

#define SNUGFIT_DECLARE(name) decltype(::name)* name = nullptr;
  SNUGFIT_OPENCL_FUNCTIONS(SNUGFIT_DECLARE)
#undef SNUGFIT_DECLARE
  DriverLife* life = nullptr;
};

/// Turns what `function` returned into a Status.
Status opencl_status(const char* function, cl_int code);

}  // namespace snugfit::detail
