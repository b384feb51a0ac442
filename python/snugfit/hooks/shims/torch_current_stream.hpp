#pragma once

#include <c10/cuda/CUDAStream.h>

#include <optional>

namespace snugfit::hooks {

/// PyTorch keeps a thread's current stream in storage that may die before the thread's last free,
/// as at exit. This tells whether it is still safe to ask.
class CurrentStream {
 public:
  static c10::cuda::CUDAStream get() {
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    thread_local const CurrentStream watcher;  // Made after PyTorch's, so destroyed before it.
    return stream;
  }

  /// Empty in a thread that has never called get(), or is ending.
  static std::optional<c10::cuda::CUDAStream> if_known(c10::DeviceIndex index) {
    if (!alive_) return std::nullopt;
    return c10::cuda::getCurrentCUDAStream(index);
  }

 private:
  CurrentStream() { alive_ = true; }
  ~CurrentStream() { alive_ = false; }

  static inline thread_local bool alive_ = false;
};

}  // namespace snugfit::hooks
