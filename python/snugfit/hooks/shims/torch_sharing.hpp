#pragma once

#include <ATen/MapAllocator.h>

#include <atomic>
#include <memory>
#include <sstream>
#include <string>
#include <string_view>

#include "snugfit/sharing.hpp"
#include "torch_gpus.hpp"

namespace snugfit::hooks {

/// CUDA tensors between processes. PyTorch orders the streams with its own events, and keeps a sent
/// tensor until the receiver clears a counter in shared memory.
class TensorSharing {
 public:
  explicit TensorSharing(caching::CUDAAllocator& native)
      : native_(native), abandoned_(on_abandoned_import(&clear_counter)) {}

  bool has_sent() const noexcept { return has_sent_; }

  caching::ShareableHandle send(const Gpus& gpus, void* address) {
    has_sent_ = true;
    const std::optional<Gpus::Found> found = gpus.find_block(address);
    TORCH_CHECK(found, kCannotSend, "its memory is not PyTorch's own; send a clone");
    if (found->block.source == Gpu::Source::kNative) return native_.shareIpcHandle(address);
    const Result<std::string> handle =
        export_block(found->gpu->stack().top, address, {.wait = false});
    TORCH_CHECK(handle, kCannotSend, handle.error().message());
    return {0, *handle};
  }

  /// Imports ahead of PyTorch, which would first open the sender's event, and blame that if the
  /// sender has gone. `counter` is the name of PyTorch's file, and the number of a slot in it.
  void expect(Gpu& gpu, const std::string& handle, const std::string& counter) {
    if (looks_like_a_handle(handle)) expected_ = import(gpu, handle, counter);
  }
  static void stop_expecting() { expected_.reset(); }

  std::shared_ptr<void> receive(Gpu& gpu, const std::string& handle) {
    if (!looks_like_a_handle(handle)) return native_.getIpcDevPtr(handle);
    return expected_ ? std::move(expected_) : import(gpu, handle, "");
  }

 private:
  static constexpr const char* kCannotSend = "snugfit: cannot send a CUDA tensor: ";

  static std::shared_ptr<void> import(Gpu& gpu, const std::string& handle,
                                      const std::string& counter) {
    const auto block = std::make_shared<ImportedBlock>(
        checked(ImportedBlock::open(gpu.stack().top->device(), handle, {.note = counter})));
    return {block, block->address()};
  }

  /// For a receiver that ended with the tensor, whose block PyTorch would keep for ever.
  static void clear_counter(std::string_view counter) noexcept {
    try {
      std::istringstream words{std::string(counter)};
      std::string file;
      std::uint16_t slot = 0;
      if (!(words >> file >> slot) || !file.starts_with("/torch_")) return;
      const c10::DataPtr counters = at::RefcountedMapAllocator::makeDataPtr(
          file.c_str(), at::ALLOCATOR_MAPPED_SHAREDMEM | at::ALLOCATOR_MAPPED_NOCREATE,
          sizeof(std::int64_t) * (slot + 1), nullptr);
      static_cast<volatile std::int64_t*>(counters.get())[slot] = 0;
    } catch (const std::exception&) {
      return;  // The file goes once all its counters are clear.
    }
  }

  static inline thread_local std::shared_ptr<void> expected_;

  caching::CUDAAllocator& native_;
  std::atomic<bool> has_sent_{false};
  Subscription abandoned_;
};

}  // namespace snugfit::hooks
