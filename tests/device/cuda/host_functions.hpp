#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <memory>

#include "gpu_probe/driver.hpp"

namespace snugfit::test {

inline void queue_host_function(Device& device, NativeStream stream, std::function<void()> work) {
  using Function = std::function<void()>;
  const CUhostFn run_once = [](void* queued) {
    (*std::unique_ptr<Function>(static_cast<Function*>(queued)))();
  };
  auto context = static_cast<CUcontext>(static_cast<CudaDevice&>(device).context());
  MUST(cuCtxPushCurrent, context);
  MUST(cuLaunchHostFunc, static_cast<CUstream>(stream), run_once, new Function(std::move(work)));
  MUST(cuCtxPopCurrent, &context);
}

/// Holds a stream of any driver back until the result is called, or for a second at most.
inline std::function<void()> stall_in_host_function(Device& device, NativeStream stream) {
  const auto resume = std::make_shared<std::promise<void>>();
  queue_host_function(device, stream, [resumed = resume->get_future().share()] {
    resumed.wait_for(std::chrono::seconds(1));
  });
  return [resume] { resume->set_value(); };
}

}  // namespace snugfit::test
