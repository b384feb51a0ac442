#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <memory>

#include "gpu_probe/driver.hpp"

namespace snugfit::test {

/// Holds a stream of any driver back until the result is called, or for a second at most.
inline std::function<void()> stall_in_host_function(CudaDevice& device, NativeStream stream) {
  const CUhostFn wait = [](void* argument) {
    const std::unique_ptr<std::future<void>> resumed(static_cast<std::future<void>*>(argument));
    resumed->wait_for(std::chrono::seconds(1));
  };
  const auto resume = std::make_shared<std::promise<void>>();
  auto context = static_cast<CUcontext>(device.context());
  MUST(cuCtxPushCurrent, context);
  MUST(cuLaunchHostFunc, static_cast<CUstream>(stream), wait,
       new std::future(resume->get_future()));
  MUST(cuCtxPopCurrent, &context);
  return [resume] { resume->set_value(); };
}

}  // namespace snugfit::test
