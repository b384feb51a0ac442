#include "device/known_streams.hpp"

#include <algorithm>
#include <vector>

namespace snugfit::detail {

KnownStreams::BareKey KnownStreams::key_of(const Device& device, NativeStream native) noexcept {
  return {native, is_threads_default_stream(device, native) ? this_thread_number() : 0};
}

std::shared_ptr<Timeline> KnownStreams::add_lazy(const std::shared_ptr<Device>& device,
                                                 NativeStream native) {
  auto timeline = std::make_shared<Timeline>(device, native, Timeline::Kind::kLazy);
  const std::lock_guard lock(mutex_);
  lazy_[{native, timeline->slot()}] = timeline;
  return timeline;
}

void KnownStreams::remove_lazy(const Timeline& timeline) noexcept {
  const std::lock_guard lock(mutex_);
  lazy_.erase({timeline.native(), timeline.slot()});
}

std::shared_ptr<Timeline> KnownStreams::unnamed(const std::shared_ptr<Device>& device) {
  if (!device->info().has_default_stream) return nullptr;
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Timeline> timeline = unnamed_.lock();
  if (!timeline) {
    unnamed_ = timeline = std::make_shared<Timeline>(device, nullptr, Timeline::Kind::kLazy);
  }
  return timeline;
}

std::shared_ptr<Timeline> KnownStreams::bare(const std::shared_ptr<Device>& device,
                                             NativeStream native) {
  const std::uint64_t id = lasting_id(*device, native);
  std::shared_ptr<Timeline> superseded;  // Outlives the lock.
  std::unique_lock lock(mutex_);
  if (bare_.size() > sweep_at_) {
    std::erase_if(bare_, [](const auto& entry) { return entry.second.timeline.expired(); });
    sweep_at_ = 2 * bare_.size() + 16;
  }
  Bare& known = bare_[key_of(*device, native)];
  std::shared_ptr<Timeline> timeline = known.timeline.lock();
  const bool is_identified = id != kNoStreamId;
  if (is_identified && known.stream_id != kNoStreamId && id != known.stream_id)
    superseded.swap(timeline);
  if (!timeline) {
    timeline = std::make_shared<Timeline>(device, native, Timeline::Kind::kBare);
    known = {timeline};
  }
  const bool newly_identified = is_identified && std::exchange(known.stream_id, id) == kNoStreamId;
  lock.unlock();
  if (newly_identified && device->default_stream_waits_for(native)) {
    timeline->note_default_stream_covers_it();
  }
  timeline->set_stream_id(id);
  return timeline;
}

void KnownStreams::fence_before_wait(Device& device, NativeStream native) {
  const std::uint64_t id = lasting_id(device, native);
  std::vector<std::shared_ptr<Timeline>> timelines;
  {
    const std::lock_guard lock(mutex_);
    const auto add = [&](const std::weak_ptr<Timeline>& timeline, long holders_without_frees) {
      if (timeline.use_count() > holders_without_frees) timelines.push_back(timeline.lock());
    };
    for (auto entry = lazy_.lower_bound({native, 0});
         entry != lazy_.end() && entry->first.first == native; ++entry) {
      add(entry->second, 1);
    }
    if (device.is_default_stream(native)) add(unnamed_, 0);
    const auto known = bare_.find(key_of(device, native));
    if (known != bare_.end() && known->second.stream_id == id) {
      add(known->second.timeline, 0);
    }
  }
  for (const auto& timeline : timelines) {
    if (timeline) timeline->fence_before_wait();
  }
}

bool KnownStreams::any_is_capturing() {
  std::vector<std::shared_ptr<Timeline>> timelines;
  {
    const std::lock_guard lock(mutex_);
    timelines.reserve(lazy_.size() + 1);
    timelines.push_back(unnamed_.lock());
    for (const auto& entry : lazy_) timelines.push_back(entry.second.lock());
  }
  return std::any_of(timelines.begin(), timelines.end(),
                     [](const auto& timeline) { return timeline && timeline->shows_a_capture(); });
}

std::size_t KnownStreams::lazy_count() {
  const std::lock_guard lock(mutex_);
  return lazy_.size();
}

}  // namespace snugfit::detail
