#include "device/timeline.hpp"

#include <algorithm>
#include <limits>

#include "core/status.hpp"

namespace snugfit::detail {
namespace {

constexpr Stamp kForever = std::numeric_limits<Stamp>::max();

// Beyond this, every second event is dropped: a later one covers for it.
constexpr std::size_t kMaxFences = 128;

std::atomic<std::uint64_t> last_fence_age{0};

/// Hands out small numbers, so that pools can index arrays by stream.
class Slots {
 public:
  static Slots& instance() {
    static auto* const slots = new Slots;  // Outlives static Streams.
    return *slots;
  }

  std::uint32_t take() {
    const std::lock_guard lock(mutex_);
    if (unused_.empty()) {
      if (unused_.capacity() <= count_) unused_.reserve(2 * count_ + 16);  // So give() cannot fail.
      return ++count_;
    }
    const std::uint32_t slot = unused_.back();
    unused_.pop_back();
    return slot;
  }

  void give(std::uint32_t slot) noexcept {
    const std::lock_guard lock(mutex_);
    unused_.push_back(slot);
  }

 private:
  ForkSafeMutex mutex_{LockRank::kLeaf};
  std::vector<std::uint32_t> unused_;
  std::uint32_t count_ = 0;
};

Error capturing_error() {
  return Error(ErrorCode::kCapturing, "a stream cannot be waited for while it captures a graph");
}

}  // namespace

struct Timeline::Event {
  explicit Event(Device& owner) : device(owner) {}
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() {
    if (native) device.release_event(*native);
  }

  Device& device;
  std::optional<NativeEvent> native;
};

Timeline::Timeline(std::shared_ptr<Device> device, NativeStream native, Kind kind)
    : now_(kind == Kind::kLazy ? 1 : 0), device_(std::move(device)), native_(native), kind_(kind) {
  slot_ = Slots::instance().take();
}

Timeline::~Timeline() { Slots::instance().give(slot_); }

void Timeline::advance(Stamp finished) noexcept {
  if (finished > finished_) finished_ = finished;
  std::erase_if(fences_, [&](const Fence& fence) { return fence.covers <= finished; });
}

Status Timeline::record(Stamp covers) {
  auto event = std::make_shared<Event>(*device_);
  if (fences_.size() == fences_.capacity()) fences_.reserve(2 * fences_.size() + 1);
  const Result<NativeEvent> native = device_->record_event(native_);
  if (!native) return native.error();
  event->native = *native;
  if (fences_.size() == kMaxFences) {
    for (std::size_t kept = 0; kept < kMaxFences / 2; ++kept) {
      fences_[kept] = std::move(fences_[2 * kept + 1]);
    }
    fences_.resize(kMaxFences / 2);
  }
  fences_.push_back({covers, ++last_fence_age, std::move(event)});
  return {};
}

Result<std::shared_ptr<Timeline::Event>> Timeline::event_for(Stamp stamp) {
  if (finished(stamp)) return nullptr;
  for (const Fence& fence : fences_) {
    if (fence.covers >= stamp) return fence.event;
  }
  if (capturing_) return capturing_error();
  if (retired_ || is_bare()) {
    return Error(ErrorCode::kDeviceError, "a stream failed before its work could be fenced");
  }
  // The clock moves first: whoever read the old stamp had queued its work by then.
  SNUGFIT_TRY(record(now_++));
  return fences_.back().event;
}

bool Timeline::poll(Stamp stamp) noexcept {
  if (finished(stamp)) return true;
  (void)catching([&]() -> Status {
    const std::lock_guard lock(mutex_);
    if (capturing_) return {};
    if (!retired_ && !is_bare()) {
      const Stamp asked = now_++;
      const Result<bool> idle = device_->stream_idle(native_);
      seen_capturing_ = !idle && idle.error().code() == ErrorCode::kCapturing;
      if (!idle) return idle.error();
      if (*idle) {
        advance(asked);
        return {};
      }
    }
    while (!fences_.empty()) {
      const Result<bool> done = device_->event_done(*fences_.front().event->native);
      if (!done || !*done) break;
      advance(fences_.front().covers);
    }
    // A stream that is never idle would otherwise never be seen to pass the stamp.
    SNUGFIT_TRY(event_for(stamp));
    return {};
  });
  return finished(stamp);
}

Status Timeline::fence(Stamp stamp) noexcept {
  return catching([&]() -> Status {
    const std::lock_guard lock(mutex_);
    SNUGFIT_TRY(event_for(stamp));
    return {};
  });
}

Status Timeline::wait(Stamp stamp) noexcept {
  return catching([&]() -> Status {
    std::unique_lock lock(mutex_);
    if (capturing_ && !finished(stamp)) return capturing_error();
    const auto event = event_for(stamp);
    if (!event) return event.error();
    if (*event == nullptr) return {};
    lock.unlock();
    SNUGFIT_TRY(device_->synchronize_event(*(*event)->native));
    lock.lock();
    for (const Fence& fence : fences_) {
      if (fence.event == *event) stamp = fence.covers;
    }
    advance(stamp);
    return {};
  });
}

Status Timeline::order_before(Stamp stamp, Device& device, NativeStream waiter) noexcept {
  return catching([&]() -> Status {
    const std::lock_guard lock(mutex_);
    const auto event = event_for(stamp);
    if (!event) return event.error();
    return *event != nullptr ? device.wait_event(waiter, *(*event)->native) : Status();
  });
}

std::uint64_t Timeline::age(Stamp stamp) noexcept {
  const std::lock_guard lock(mutex_);
  for (const Fence& fence : fences_) {
    if (fence.covers >= stamp) return fence.age;
  }
  return std::numeric_limits<std::uint64_t>::max();
}

Status Timeline::join_locked() {
  if (capturing_ || fences_.empty()) return {};
  return device_->wait_event(native_, *fences_.back().event->native);
}

Status Timeline::join() noexcept {
  return catching([&] {
    const std::lock_guard lock(mutex_);
    return join_locked();
  });
}

Status Timeline::mark() noexcept {
  return catching([&]() -> Status {
    const std::lock_guard lock(mutex_);
    if (capturing_) return {};
    SNUGFIT_TRY(join_locked());
    SNUGFIT_TRY(record(now_ + 1));
    ++now_;
    return {};
  });
}

Status Timeline::begin_capture() noexcept {
  return catching([&]() -> Status {
    const std::lock_guard lock(mutex_);
    if (capturing_) {
      ++capturing_;
      return {};
    }
    // A stream that joins a capture is captured already; its earlier frees wait for the end.
    const Status fenced = is_bare() ? join_locked() : record(now_++);
    if (!fenced && fenced.error().code() != ErrorCode::kCapturing) return fenced;
    if (is_bare()) ++now_;  // Frees during the capture take a stamp that no event covers.
    ++capturing_;
    return {};
  });
}

void Timeline::end_capture() noexcept {
  const std::lock_guard lock(mutex_);
  if (--capturing_ > 0 || (!is_bare() && !retired_)) return;
  // Captured work did not run, so the last event from before the capture is all there is.
  const Stamp covers = retired_ ? kForever : now_.load();
  if (fences_.empty()) {
    advance(covers);
  } else {
    fences_.back().covers = covers;
  }
}

void Timeline::retire() noexcept {
  std::unique_lock lock(mutex_);
  const bool fenced = capturing_ || catching([&] { return record(kForever); }).ok();
  retired_ = true;
  seen_capturing_ = false;
  if (fenced) return;
  lock.unlock();
  if (!catching([&] { return device_->synchronize_stream(native_); })) return;
  lock.lock();
  advance(kForever);
}

Result<PendingWork> PendingWork::on(const std::shared_ptr<Device>& device,
                                    const StreamRef& stream) noexcept {
  return catching([&]() -> Result<PendingWork> {
    if (stream.is_none()) return PendingWork{};
    if (stream.is_bare()) {
      auto timeline = std::make_shared<Timeline>(device, stream.native(), Timeline::Kind::kBare);
      SNUGFIT_TRY(timeline->mark());
      return PendingWork{timeline, timeline->now()};
    }
    PendingWork work{stream.timeline()->shared_from_this(), stream.timeline()->now()};
    (void)work.timeline->fence(work.stamp);  // If not now, then when it is first asked about.
    return work;
  });
}

}  // namespace snugfit::detail
