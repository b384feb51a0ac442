#pragma once

#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>

#include <cstddef>
#include <functional>

#include "snugfit/opencl_device.hpp"

namespace snugfit::test {

/// Throws unless an OpenCL call succeeded.
void must_cl(cl_int code);

/// Keeps the queue's later work from running until the result is called.
std::function<void()> stall(Device& device, NativeStream queue);

/// Real kernels over arrays of `count` 32-bit words.
class Kernels {
 public:
  explicit Kernels(const OpenClDevice& device);
  Kernels(const Kernels&) = delete;
  Kernels& operator=(const Kernels&) = delete;
  ~Kernels();

  /// to[i] = first + i
  void ramp(NativeStream queue, void* to, cl_uint first, std::size_t count) const;
  /// to[i] += from[count - 1 - i] * factor
  void add_reversed(NativeStream queue, void* to, const void* from, cl_uint factor,
                    std::size_t count) const;

 private:
  void launch(const char* name, NativeStream queue, void* to, const void* from, cl_uint number,
              std::size_t count) const;

  cl_program program_ = nullptr;
};

}  // namespace snugfit::test
