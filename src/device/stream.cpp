#include "snugfit/stream.hpp"

#include "core/status.hpp"
#include "device/known_streams.hpp"

namespace snugfit {
namespace {

using detail::catching;
using detail::Timeline;

Status check_has_streams(const std::shared_ptr<Device>& device) {
  if (!device) return Error(ErrorCode::kInvalidArgument, "a stream needs a device, not null");
  if (device->info().has_streams) return {};
  return Error(ErrorCode::kUnsupported, "device " + device->info().name + " has no streams");
}

Error moved_from() { return Error(ErrorCode::kFailedPrecondition, "the stream was moved from"); }

}  // namespace

Stream::Stream(std::shared_ptr<Device> device, NativeStream native, FreesWaitFor frees)
    : device_(std::move(device)), ref_(StreamRef::bare(native)) {
  if (frees == FreesWaitFor::kTheWholeDevice) {
    timeline_ = std::make_shared<Timeline>(device_, native, Timeline::Kind::kWholeDevice);
  } else if (!device_->is_per_thread_stream(native)) {
    timeline_ = detail::known_streams_of(*device_).add_lazy(device_, native);
  }
  if (timeline_) ref_ = timeline_->ref();
}

Result<Stream> Stream::create(std::shared_ptr<Device> device) noexcept {
  return catching([&]() -> Result<Stream> {
    SNUGFIT_TRY(check_has_streams(device));
    const Result<NativeStream> native = device->create_stream();
    if (!native) return native.error();
    Result<Stream> stream = borrow(device, *native);
    if (stream) {
      stream->owned_ = true;
    } else {
      (void)device->destroy_stream(*native);
    }
    return stream;
  });
}

Result<Stream> Stream::borrow(std::shared_ptr<Device> device, NativeStream native,
                              FreesWaitFor frees) noexcept {
  return catching([&]() -> Result<Stream> {
    SNUGFIT_TRY(check_has_streams(device));
    if (frees == FreesWaitFor::kTheWholeDevice && !device->can_synchronize()) {
      return Error(ErrorCode::kUnsupported,
                   "device " + device->info().name + " cannot wait for all its streams");
    }
    return Stream(std::move(device), native, frees);
  });
}

void Stream::swap(Stream& other) noexcept {
  std::swap(device_, other.device_);
  std::swap(timeline_, other.timeline_);
  std::swap(ref_, other.ref_);
  std::swap(owned_, other.owned_);
}

Stream::Stream(Stream&& other) noexcept { swap(other); }

Stream& Stream::operator=(Stream&& other) noexcept {
  Stream taken(std::move(other));
  swap(taken);
  return *this;
}

Stream::~Stream() {
  if (timeline_) detail::known_streams_of(*device_).remove_lazy(*timeline_);
  // If no allocator holds the timeline, no free waits on it.
  if (timeline_.use_count() > 1) timeline_->retire();
  if (owned_) (void)catching([&] { return device_->destroy_stream(native()); });
}

Status Stream::synchronize() const noexcept {
  if (!device_) return moved_from();
  if (timeline_) return timeline_->synchronize();
  return catching([&] { return detail::wait_for_stream(device_, native()); });
}

Status Stream::wait_for(const Stream& other) const noexcept {
  if (!device_ || !other.device_) return moved_from();
  return catching([&]() -> Status {
    if (device_->info().backend != other.device_->info().backend) {
      return Error(ErrorCode::kUnsupported, "a stream of " + device_->info().name +
                                                " cannot wait for one of " +
                                                other.device_->info().name);
    }
    const Result<NativeEvent> event = other.device_->record_event(other.native());
    if (!event) return event.error();
    const detail::ScopeExit release([&] { other.device_->release_event(*event); });
    detail::known_streams_of(*device_).fence_before_wait(*device_, native());
    return device_->wait_event(native(), *event);
  });
}

}  // namespace snugfit
