#include "kernels.hpp"

#include <stdexcept>
#include <string>

// PoCL leaks its compiler's state when it builds a kernel that is not in its cache.
extern "C" const char* __lsan_default_suppressions() { return "leak:libpocl\nleak:libLLVM\n"; }

namespace snugfit::test {
namespace {

constexpr const char* kSource = R"(
kernel void ramp(global uint* to, global const uint* unused, uint first) {
  to[get_global_id(0)] = first + get_global_id(0);
}
kernel void add_reversed(global uint* to, global const uint* from, uint factor) {
  to[get_global_id(0)] += from[get_global_size(0) - 1 - get_global_id(0)] * factor;
})";

constexpr std::size_t kGroupSize = 64;  // PoCL compiles a kernel anew for each size.

}  // namespace

void must_cl(cl_int code) {
  if (code != CL_SUCCESS) throw std::runtime_error("OpenCL error " + std::to_string(code));
}

std::function<void()> stall(Device& device, NativeStream queue) {
  cl_int code = CL_SUCCESS;
  cl_event gate = clCreateUserEvent(
      static_cast<cl_context>(dynamic_cast<OpenClDevice&>(device).context()), &code);
  must_cl(code);
  must_cl(clEnqueueBarrierWithWaitList(static_cast<cl_command_queue>(queue), 1, &gate, nullptr));
  return [gate] {
    must_cl(clSetUserEventStatus(gate, CL_COMPLETE));
    clReleaseEvent(gate);
  };
}

Kernels::Kernels(const OpenClDevice& device) {
  const char* source = kSource;
  cl_int code = CL_SUCCESS;
  program_ = clCreateProgramWithSource(static_cast<cl_context>(device.context()), 1, &source,
                                       nullptr, &code);
  must_cl(code);
  must_cl(clBuildProgram(program_, 0, nullptr, "", nullptr, nullptr));
}

Kernels::~Kernels() { clReleaseProgram(program_); }

void Kernels::ramp(NativeStream queue, void* to, cl_uint first, std::size_t count) const {
  launch("ramp", queue, to, to, first, count);
}

void Kernels::add_reversed(NativeStream queue, void* to, const void* from, cl_uint factor,
                           std::size_t count) const {
  launch("add_reversed", queue, to, from, factor, count);
}

void Kernels::launch(const char* name, NativeStream queue, void* to, const void* from,
                     cl_uint number, std::size_t count) const {
  cl_int code = CL_SUCCESS;
  cl_kernel kernel = clCreateKernel(program_, name, &code);
  must_cl(code);
  must_cl(clSetKernelArgSVMPointer(kernel, 0, to));
  must_cl(clSetKernelArgSVMPointer(kernel, 1, from));
  must_cl(clSetKernelArg(kernel, 2, sizeof number, &number));
  must_cl(clEnqueueNDRangeKernel(static_cast<cl_command_queue>(queue), kernel, 1, nullptr, &count,
                                 &kGroupSize, 0, nullptr, nullptr));
  must_cl(clReleaseKernel(kernel));
}

}  // namespace snugfit::test
