#pragma once

#include <c10/cuda/CUDAStream.h>

#include <memory>
#include <unordered_map>
#include <utility>

#include "snugfit/stream.hpp"
#include "torch_errors.hpp"

namespace snugfit::hooks {

/// PyTorch's streams on one GPU, as the pool knows them. The caller does the locking.
class TorchStreams {
 public:
  explicit TorchStreams(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  /// For allocating and freeing. PyTorch hands memory from one stream to another only through
  /// cudaFree, which waits for the device, and programs count on that. Such a Stream's handle is
  /// never touched, so it may be one that somebody else destroys.
  StreamRef owner(cudaStream_t handle) {
    return find_or_borrow(owners_, handle, FreesWaitFor::kTheWholeDevice);
  }

  /// The same. The pool also gets to watch one of PyTorch's own for another library's capture.
  StreamRef owner(c10::cuda::CUDAStream stream) {
    if (const auto found = owners_.find(stream.stream()); found != owners_.end())
      return found->second;
    if (!is_external(stream)) reader(stream.stream());
    return owner(stream.stream());
  }

  /// For record_stream, on a stream that is never destroyed.
  StreamRef reader(cudaStream_t handle) {
    return find_or_borrow(readers_, handle, FreesWaitFor::kTheStream);
  }

  /// PyTorch never destroys the streams that it made. It names any other by its address, which is
  /// even.
  static bool is_external(c10::cuda::CUDAStream stream) {
    return stream.id() != 0 && stream.id() % 2 == 0;
  }

 private:
  using Streams = std::unordered_map<cudaStream_t, Stream>;

  StreamRef find_or_borrow(Streams& streams, cudaStream_t handle, FreesWaitFor frees) {
    auto found = streams.find(handle);
    if (found == streams.end()) {
      found = streams.emplace(handle, checked(Stream::borrow(device_, handle, frees))).first;
    }
    return found->second;
  }

  std::shared_ptr<Device> device_;
  Streams owners_;
  Streams readers_;
};

}  // namespace snugfit::hooks
