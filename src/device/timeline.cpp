#include "device/timeline.hpp"

#include <algorithm>
#include <limits>

#include "core/caller.hpp"
#include "device/captures.hpp"
#include "device/known_streams.hpp"

namespace snugfit::detail {
namespace {

constexpr Stamp kForever = std::numeric_limits<Stamp>::max();

/// Hands out small numbers, so that pools can index arrays by stream.
class Slots {
 public:
  std::uint32_t take() {
    const std::lock_guard lock(mutex_);
    if (unused_.empty()) {
      if (unused_.capacity() <= count_) unused_.reserve(2 * count_ + 16);  // So give() cannot fail.
      return ++count_;
    }
    std::ranges::pop_heap(unused_, std::greater());
    const std::uint32_t slot = unused_.back();
    unused_.pop_back();
    return slot;
  }

  void give(std::uint32_t slot) noexcept {
    const std::lock_guard lock(mutex_);
    // Lowest first, or placement, which goes by slots, would depend on earlier pools' streams.
    unused_.push_back(slot);
    std::ranges::push_heap(unused_, std::greater());
  }

 private:
  ForkSafeMutex mutex_{LockRank::kLeaf};
  std::vector<std::uint32_t> unused_;
  std::uint32_t count_ = 0;
};

/// With no event, for the whole device.
Status wait_for_event(std::shared_ptr<Device> device, std::shared_ptr<const OwnedEvent> event) {
  const bool ends_at_once = device->info().backend == "simulated";
  // A pair, so that the event is released before its device.
  const auto wait = [owned = std::pair(std::move(device), std::move(event))] {
    Device& source = *owned.first;
    return owned.second ? source.synchronize_event(owned.second->native()) : source.synchronize();
  };
  return ends_at_once ? wait() : interruptibly(wait);
}

}  // namespace

Status wait_for_stream(const std::shared_ptr<Device>& device, NativeStream stream) {
  if (!prepare_to_wait()) return device->synchronize_stream(stream);
  // By an event, since the stream may be destroyed once the wait is interrupted.
  const Result<NativeEvent> native = device->record_event(stream);
  if (!native) return native.error();
  OwnedEvent event(*device, *native);
  if (const Result<bool> done = device->event_done(*native); done && *done) return {};
  return wait_for_event(device, std::make_shared<OwnedEvent>(std::move(event)));
}

Timeline::Timeline(std::shared_ptr<Device> device, NativeStream native, Kind kind)
    : device_(std::move(device)),
      native_(native),
      kind_(kind),
      thread_(is_bare() && is_threads_default_stream(*device_, native) ? this_thread_number() : 0),
      default_stream_covers_it_(thread_ != 0),
      fences_(*device_) {
  slot_ = process_wide<Slots>().take();
}

Timeline::Timeline(std::shared_ptr<Timeline> origin, std::shared_ptr<CapturedGraph> graph)
    : Timeline(origin->device_, origin->native_, Kind::kGraph) {
  origin_ = std::move(origin);
  graph_ = std::move(graph);
}

Timeline::~Timeline() { process_wide<Slots>().give(slot_); }

bool Timeline::may_touch_stream() const noexcept {
  if (kind_ == Kind::kLazy) return !retired_;
  return is_bare() && (thread_ == this_thread_number() || device_->is_default_stream(native_));
}

bool Timeline::covers_unnamed_work() const noexcept {
  return !is_bare() || default_stream_covers_it_ || may_touch_stream() ||
         device_->can_synchronize();
}

bool Timeline::can_be_waited_for(Stamp stamp) const noexcept {
  if (is_graph() || is_capturing()) return false;
  if (stamp <= fenced_through_) return true;
  return !seen_capturing_ && !(is_whole_device() && device_->active_captures() > 0);
}

bool Timeline::can_be_ordered_before(Stamp stamp) const noexcept {
  return !is_whole_device() && can_be_waited_for(stamp) &&
         (stamp <= fenced_through_ || may_touch_stream());
}

void Timeline::leave_open(Stamp stamp) noexcept {
  open_stamp_ = stamp;
  synchronizations_before_open_ = known_streams_of(*device_).synchronizations_begun();
}

Stamp Timeline::now() noexcept {
  if (!is_bare()) return now_;
  const std::lock_guard lock(mutex_);
  leave_open(now_);
  return open_stamp_;
}

/// The clock moves first: whoever read the old stamp had queued its work by then.
Stamp Timeline::tick() noexcept { return retired_ && !is_whole_device() ? kForever : now_++; }

void Timeline::advance(Stamp finished) noexcept {
  if (finished <= finished_) return;
  finished_ = finished;
  if (finished > fenced_through_) fenced_through_ = finished;
  fences_.drop_through(finished);
}

template <typename RecordEvent>
Status Timeline::record(RecordEvent record_event) {
  if (fences_.is_crowded()) {
    advance(fences_.poll());
    fences_.thin();
  }
  const Stamp covers = tick();
  SNUGFIT_TRY(fences_.add(covers, record_event));
  fenced_through_.store(covers, std::memory_order_release);
  return {};
}

Status Timeline::record_on_stream() {
  Status recorded = record([&] { return device_->record_event(native_); });
  if (recorded && seen_capturing_) seen_capturing_ = false;
  return recorded;
}

/// For a stream that is out of reach: an event that covers it among others.
Status Timeline::record_around_stream() {
  if (default_stream_covers_it_) return record([&] { return device_->record_event(nullptr); });
  if (is_bare() && device_->refuses_dead_streams() && record_on_stream()) return {};
  if (is_whole_device() || (device_->can_synchronize() && device_->possible_captures() == 0)) {
    return record([&] { return device_->record_device_event(); });
  }
  return Error(ErrorCode::kDeviceError, "a stream failed before its work could be fenced");
}

Result<Fences::Fence*> Timeline::fence_for(Stamp stamp) {
  if (finished(stamp)) return nullptr;
  if (Fences::Fence* fence = fences_.covering(stamp)) return fence;
  if (capturing_ || is_graph()) return capture_forbids_the_wait();
  const Status recorded = may_touch_stream() ? record_on_stream() : record_around_stream();
  if (recorded) return fences_.newest();
  if (recorded.error().code() == ErrorCode::kCapturing) seen_capturing_ = true;
  return recorded.error();
}

/// The caller has announced its own captures, but another library's may show. Needs no lock held.
Status Timeline::check_device_event_is_safe(Stamp stamp) {
  if (!is_whole_device() || stamp <= fenced_through_ || device_->active_captures() > 0) return {};
  seen_capturing_ = is_unannounced_capture_on(*device_);
  return seen_capturing_ ? capture_forbids_the_wait() : Status();
}

bool Timeline::poll(Stamp stamp) noexcept { return poll(stamp, Reach::kRecord); }

bool Timeline::poll_in_passing(Stamp stamp) noexcept {
  if (is_whole_device()) return poll(stamp);
  if (may_touch_stream() && device_->possible_captures() != 0 && !was_last_named_by_this_thread() &&
      !device_->is_default_stream(native_)) {
    return poll(stamp, Reach::kEventsOnly);
  }
  const bool records_on_default = default_stream_covers_it_ || device_->is_default_stream(native_);
  const bool is_a_barrier = records_on_default && device_->info().has_default_stream;
  return poll(stamp, is_a_barrier ? Reach::kQuery : Reach::kRecord);
}

bool Timeline::poll(Stamp stamp, Reach reach) noexcept {
  if (finished(stamp)) return true;
  (void)catching([&]() -> Status {
    const bool is_safe = check_device_event_is_safe(stamp).ok();
    const std::lock_guard lock(mutex_);
    if (is_graph() && !graph_->is_alive()) advance(kForever);
    if (capturing_ || is_graph()) return {};
    seen_capturing_ = !is_safe;
    // A stamp that is fenced needs no call on the stream, whose thread may be beginning a capture.
    if (kind_ == Kind::kLazy && !retired_ && stamp > fenced_through_ && reach >= Reach::kQuery) {
      const Stamp asked = tick();
      const Result<bool> idle = device_->stream_idle(native_);
      seen_capturing_ = !idle && idle.error().code() == ErrorCode::kCapturing;
      if (idle && *idle) advance(asked);
    }
    if (has_open_stamp() &&
        known_streams_of(*device_).synchronizations_ended() > synchronizations_before_open_) {
      if (open_stamp_ == now_) tick();
      advance(open_stamp_);
    }
    // A stream that is never idle would otherwise never be seen to pass the stamp.
    if (reach == Reach::kRecord && !seen_capturing_) (void)fence_for(stamp);
    advance(fences_.poll());
    return {};
  });
  return finished(stamp);
}

Status Timeline::fence(Stamp stamp) noexcept {
  return catching([&]() -> Status {
    SNUGFIT_TRY(check_device_event_is_safe(stamp));
    const std::lock_guard lock(mutex_);
    SNUGFIT_TRY(fence_for(stamp));
    return {};
  });
}

void Timeline::fence_before_wait() noexcept {
  (void)catching([&]() -> Status {
    const std::lock_guard lock(mutex_);
    if (capturing_ || retired_) return {};
    if (!is_bare() || has_open_stamp()) SNUGFIT_TRY(record_on_stream());
    if (Fences::Fence* newest = fences_.newest()) newest->precedes_a_wait = true;
    return {};
  });
}

Status Timeline::wait(Stamp stamp) noexcept {
  return catching([&]() -> Status {
    if (is_graph()) return poll(stamp) ? Status() : capture_forbids_the_wait();
    SNUGFIT_TRY(check_device_event_is_safe(stamp));
    std::unique_lock lock(mutex_);
    if (finished(stamp)) return {};
    if (capturing_) return capture_forbids_the_wait();
    const Result<Fences::Fence*> fence = fence_for(stamp);
    const bool has_a_nearer_way = may_touch_stream() || default_stream_covers_it_;
    if (!fence && (has_a_nearer_way || !device_->can_synchronize())) return fence.error();
    const Stamp covered = fence ? (*fence)->covers : tick();
    const std::shared_ptr<const OwnedEvent> event = fence ? (*fence)->share() : nullptr;
    lock.unlock();
    SNUGFIT_TRY(wait_for_event(device_, event));
    lock.lock();
    advance(covered);
    return {};
  });
}

Status Timeline::synchronize() noexcept {
  return catching([&]() -> Status {
    std::unique_lock lock(mutex_);
    const Stamp asked = kind_ == Kind::kLazy ? tick() : 0;
    lock.unlock();
    SNUGFIT_TRY(wait_for_stream(device_, native_));
    lock.lock();
    advance(asked);
    return {};
  });
}

Status Timeline::order_before(Stamp stamp, Device& device, NativeStream waiter) noexcept {
  return catching([&]() -> Status {
    const std::lock_guard lock(mutex_);
    const Result<Fences::Fence*> fence = fence_for(stamp);
    if (!fence) return fence.error();
    return *fence != nullptr ? device.wait_event(waiter, (*fence)->event.native()) : Status();
  });
}

std::uint64_t Timeline::age(Stamp stamp) noexcept {
  const std::lock_guard lock(mutex_);
  const Fences::Fence* fence = fences_.covering(stamp);
  return fence != nullptr ? fence->age : std::numeric_limits<std::uint64_t>::max();
}

bool Timeline::shows_a_capture() {
  const std::lock_guard lock(mutex_);
  if (!may_touch_stream()) return false;
  const Result<bool> capturing = device_->is_capturing(native_);
  return capturing ? *capturing : capturing.error().code() == ErrorCode::kCapturing;
}

Result<std::shared_ptr<CapturedGraph>> Timeline::ask_for_graph() {
  const std::lock_guard lock(mutex_);
  return may_touch_stream() ? device_->capture_on(native_) : nullptr;
}

Status Timeline::join_old_stream() {
  const Fences::Fence* newest = fences_.newest();
  if (newest == nullptr || stream_id_ != kNoStreamId) return {};
  return device_->wait_event(native_, newest->event.native());
}

Status Timeline::join() noexcept {
  return catching([&]() -> Status {
    const std::lock_guard lock(mutex_);
    if (capturing_) return {};
    SNUGFIT_TRY(join_old_stream());
    if (has_open_stamp()) (void)record_on_stream();  // If not now, then at the next call.
    return {};
  });
}

Result<Stamp> Timeline::mark() noexcept {
  return catching([&]() -> Result<Stamp> {
    const std::lock_guard lock(mutex_);
    if (capturing_) return now_.load();
    SNUGFIT_TRY(join_old_stream());
    SNUGFIT_TRY(record_on_stream());
    return fenced_through_.load();
  });
}

Status Timeline::begin_capture() noexcept {
  return catching([&]() -> Status {
    const std::lock_guard lock(mutex_);
    if (capturing_ == 0 && !is_whole_device()) {
      Status fenced = is_bare() ? join_old_stream() : Status();
      if (fenced) fenced = record_on_stream();
      // A stream that joins a capture is captured already; its earlier frees wait for the end.
      if (!fenced && fenced.error().code() != ErrorCode::kCapturing) return fenced;
      fenced_before_capture_ = fenced.ok();
    }
    ++capturing_;
    return {};
  });
}

void Timeline::end_capture() noexcept {
  const std::lock_guard lock(mutex_);
  if (--capturing_ > 0 || is_whole_device() || (!is_bare() && !retired_)) return;
  if (!fenced_before_capture_ && has_open_stamp()) return leave_open(retired_ ? kForever : tick());
  // Captured work did not run, so the last event from before the capture is all there is.
  const Stamp covers = tick();
  if (Fences::Fence* newest = fences_.newest()) {
    fenced_through_ = newest->covers = covers;
  } else {
    advance(covers);
  }
}

void Timeline::retire() noexcept {
  std::unique_lock lock(mutex_);
  retired_ = true;
  seen_capturing_ = false;
  if (is_whole_device()) return;
  leave_open(kForever);
  if (capturing_) return;
  const Status fenced = catching([&] { return record_on_stream(); });
  if (fenced) return;
  // Borrowed and dropped within one capture, it has queued nothing but the graph's work.
  if (fenced.error().code() == ErrorCode::kCapturing && named_by_ == 0) return advance(kForever);
  lock.unlock();
  if (!catching([&] { return device_->synchronize_stream(native_); })) return;
  lock.lock();
  advance(kForever);
}

void add_wait(Waits& waits, Timeline& timeline, Stamp stamp) {
  for (PendingWork& work : waits) {
    if (work.timeline.get() != &timeline) continue;
    work.stamp = std::max(work.stamp, stamp);
    return;
  }
  waits.push_back({timeline.shared_from_this(), stamp});
}

void merge_waits(Waits& waits) noexcept {
  // By slot, not by address, so that equal runs make their driver calls in the same order.
  std::sort(waits.begin(), waits.end(), [](const PendingWork& left, const PendingWork& right) {
    return std::pair(left.timeline->slot(), right.stamp) <
           std::pair(right.timeline->slot(), left.stamp);
  });
  const auto same = [](const PendingWork& left, const PendingWork& right) {
    return left.timeline == right.timeline;
  };
  waits.erase(std::unique(waits.begin(), waits.end(), same), waits.end());
}

}  // namespace snugfit::detail
