#include "allocator/pool/bare_streams.hpp"

namespace snugfit::detail {
namespace {

/// Unlike std::thread::id, never given to a later thread.
std::uint64_t this_thread_number() {
  static std::atomic<std::uint64_t> last{0};
  static thread_local const std::uint64_t number = ++last;
  return number;
}

}  // namespace

Result<std::shared_ptr<Timeline>> BareStreams::timeline_of(const StreamRef& stream) {
  if (stream.is_none()) return nullptr;
  if (!stream.is_bare()) return stream.timeline()->shared_from_this();
  if (!device_->info().has_streams) {
    return Error(ErrorCode::kUnsupported, "device " + device_->info().name + " has no streams");
  }
  const bool per_thread = device_->is_per_thread_stream(stream.native());
  const std::lock_guard lock(mutex_);
  if (timelines_.size() > sweep_at_) {
    std::erase_if(timelines_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * timelines_.size() + 16;
  }
  std::weak_ptr<Timeline>& known =
      timelines_[{stream.native(), per_thread ? this_thread_number() : 0}];
  std::shared_ptr<Timeline> timeline = known.lock();
  if (!timeline) {
    known = timeline = std::make_shared<Timeline>(device_, stream.native(), Timeline::Kind::kBare);
  }
  return timeline;
}

}  // namespace snugfit::detail
