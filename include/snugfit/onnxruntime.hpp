#pragma once

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>

#include "snugfit/allocator.hpp"
#include "snugfit/onnxruntime.h"

namespace snugfit {

/// An allocator as ONNX Runtime's CPU allocator. Pass it to RegisterAllocator, and each session's
/// options to configure_session. It must outlive the environment, its sessions and their outputs.
class OrtAllocatorAdaptor : public OrtAllocator {
 public:
  /// Throws Ort::Exception unless the host can address the allocator's memory.
  explicit OrtAllocatorAdaptor(std::shared_ptr<Allocator> allocator)
      : OrtAllocator{}, allocator_(std::move(allocator)) {
    if (!allocator_ || !allocator_->device()->info().host_accessible)
      throw Ort::Exception("the host cannot address this allocator's memory", ORT_INVALID_ARGUMENT);
    version = ORT_API_VERSION;
    Alloc = [](OrtAllocator* base, std::size_t bytes) {
      return own(base).take(bytes, own(base).run_tag_);
    };
    Reserve = [](OrtAllocator* base, std::size_t bytes) {
      return own(base).take(bytes, own(base).weights_tag_);
    };
    Free = [](OrtAllocator* base, void* block) { (void)own(base).allocator_->deallocate(block); };
    Info = [](const OrtAllocator* base) -> const OrtMemoryInfo* { return own(base).memory_info_; };
  }
  OrtAllocatorAdaptor(const OrtAllocatorAdaptor&) = delete;
  OrtAllocatorAdaptor& operator=(const OrtAllocatorAdaptor&) = delete;

  /// Does what snugfit_ort_configure_session() does, and throws Ort::Exception on a failure.
  static void configure_session(Ort::SessionOptions& options) {
    Ort::ThrowOnError(snugfit_ort_configure_session(&Ort::GetApi(), options));
  }

 private:
  static const OrtAllocatorAdaptor& own(const OrtAllocator* base) {
    return *static_cast<const OrtAllocatorAdaptor*>(base);
  }

  /// Throws on a failure, as ONNX Runtime's own allocators do.
  void* take(std::size_t bytes, const Tag& tag) const {
    if (bytes == 0) return nullptr;
    const std::size_t padded = std::max(bytes, bytes + SNUGFIT_ORT_OVERREAD_BYTES);
    return allocator_->allocate(padded, {.tag = Tag::current() == Tag() ? tag : Tag()}).value();
  }

  std::shared_ptr<Allocator> allocator_;
  Ort::MemoryInfo memory_info_ = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  Tag run_tag_{"onnxruntime"};
  Tag weights_tag_{"onnxruntime weights"};
};

}  // namespace snugfit
