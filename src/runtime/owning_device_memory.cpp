#include "snugfit/owning_device_memory.hpp"

#include "core/status.hpp"
#include "device/known_streams.hpp"

namespace snugfit {
namespace detail {

BoundStream::BoundStream(const StreamRef& stream) noexcept : stream_(stream) {
  if (stream.timeline() != nullptr) timeline_ = stream.timeline()->shared_from_this();
}

Result<StreamRef> BoundStream::for_allocation() const noexcept {
  if (!timeline_ || !timeline_->is_retired()) return stream_;
  return Error(ErrorCode::kFailedPrecondition, "the stream that was bound has been destroyed");
}

StreamRef BoundStream::for_free() const noexcept {
  return timeline_ && timeline_->is_retired() ? StreamRef() : stream_;
}

Status ForeignHandle::free(Allocator& allocator, void* block,
                           const StreamRef& stream) const noexcept {
  if (!device || block == nullptr) return allocator.deallocate(block, stream);
  return catching([&]() -> Status {
    // The handle is valid during this call, so its work can be fenced before the free and after.
    const std::shared_ptr<Timeline> user = device->known_streams().bare(device, native);
    const ScopeExit close([&] { (void)user->join(); });
    if (!user->covers_unnamed_work()) SNUGFIT_TRY(user->mark());
    SNUGFIT_TRY(allocator.record_use(block, user->ref()));
    return allocator.deallocate(block, stream);
  });
}

}  // namespace detail

OwningDeviceMemory::OwningDeviceMemory(std::shared_ptr<Allocator> allocator, DeviceMemory<> memory,
                                       const StreamRef& stream) noexcept
    : allocator_(std::move(allocator)), memory_(memory), stream_(stream) {}

void OwningDeviceMemory::swap(OwningDeviceMemory& other) noexcept {
  std::swap(allocator_, other.allocator_);
  std::swap(memory_, other.memory_);
  std::swap(stream_, other.stream_);
  std::swap(usual_stream_, other.usual_stream_);
}

OwningDeviceMemory::OwningDeviceMemory(OwningDeviceMemory&& other) noexcept { swap(other); }

OwningDeviceMemory& OwningDeviceMemory::operator=(OwningDeviceMemory&& other) noexcept {
  OwningDeviceMemory taken(std::move(other));
  swap(taken);
  return *this;
}

OwningDeviceMemory::~OwningDeviceMemory() { (void)free(); }

Status OwningDeviceMemory::record_use(const StreamRef& stream) const noexcept {
  return allocator_ && data() != nullptr ? allocator_->record_use(data(), stream) : Status();
}

Status OwningDeviceMemory::free() noexcept {
  if (!allocator_) return {};
  Status freed = usual_stream_.free(*allocator_, data(), stream_.for_free());
  // Damage that a guard found is an error too, yet the block is gone.
  if (freed || freed.error().code() == ErrorCode::kCorruption) (void)release();
  return freed;
}

DeviceMemory<> OwningDeviceMemory::release() noexcept {
  stream_ = {};
  usual_stream_ = {};
  allocator_ = nullptr;
  return std::exchange(memory_, {});
}

}  // namespace snugfit
