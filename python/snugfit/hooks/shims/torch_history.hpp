#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace snugfit::hooks {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;

/// What _record_memory_history keeps, and the trackers that hear the same events as they happen.
class History {
 public:
  using Action = caching::TraceEntry::Action;
  using Frames = std::shared_ptr<c10::GatheredContext>;

  struct Event {
    Action action;
    DeviceIndex device;
    const void* address;
    std::size_t bytes;
    void* stream = nullptr;
    MempoolId_t pool{};
    Frames frames{};
  };

  /// What this thread's events are labelled with.
  struct Labels {
    std::vector<std::string> compile_contexts;
    std::string metadata;
  };

  static Labels& labels() {
    static thread_local Labels* labels = nullptr;  // Tensors are freed after thread-local objects.
    if (labels == nullptr) labels = new Labels;
    return *labels;
  }

  bool is_on() const noexcept { return is_on_; }
  bool has_trackers() const noexcept { return has_trackers_; }

  void configure(bool is_on, caching::CreateContextFn gather_frames, std::size_t most_entries,
                 caching::RecordContext frames_when, bool clear,
                 const std::vector<std::string>& skipped_actions) {
    TORCH_CHECK(frames_when == caching::RecordContext::NEVER || gather_frames != nullptr);
    std::vector<Action> skipped;
    for (const std::string& name : skipped_actions)
      skipped.push_back(c10::CachingDeviceAllocator::parseTraceEntryAction(name));
    const std::lock_guard lock(mutex_);
    skipped_ = std::move(skipped);
    most_entries_ = std::max<std::size_t>(most_entries, 1);
    gather_frames_ = gather_frames;
    frames_when_ = is_on ? frames_when : caching::RecordContext::NEVER;
    is_on_ = is_on;
    if (is_on && !clear) return;
    entries_.clear();
    annotations_.clear();
  }

  void attach(caching::AllocatorTraceTracker tracker) {
    const std::lock_guard lock(tracking_);
    trackers_.push_back(std::move(tracker));
    has_trackers_ = true;
  }

  /// May take Python's lock, so call it under no other.
  Frames gather(caching::RecordContext needed_for) const {
    const caching::CreateContextFn gather_frames = gather_frames_;
    return frames_when_ >= needed_for && gather_frames != nullptr ? gather_frames() : nullptr;
  }

  /// Records an event and tells the trackers.
  void add(const Event& event) noexcept {
    tell_trackers(event);
    record(event);
  }

  void record(const Event& event, const std::string* metadata = nullptr) noexcept {
    if (!is_on_) return;
    reporting_failure([&] {
      caching::TraceEntry entry = to_entry(event);
      if (metadata != nullptr) entry.user_metadata_ = *metadata;
      const std::lock_guard lock(mutex_);
      if (is_on_ && std::ranges::count(skipped_, event.action) == 0)
        keep(entries_[event.device], std::move(entry));
    });
  }

  void tell_trackers(const Event& event) noexcept {
    if (!has_trackers_) return;
    const std::lock_guard lock(tracking_);
    for (const auto& tracker : trackers_) reporting_failure([&] { tracker(to_entry(event)); });
  }

  void annotate(DeviceIndex device, const std::vector<std::pair<std::string, std::string>>& facts) {
    Annotation annotation(device, c10::getApproximateTime());
    for (const auto& [name, value] : facts) annotation.recordUserMetadata(name, value);
    const std::lock_guard lock(mutex_);
    keep(annotations_, std::move(annotation));
  }

  void copy_to(caching::SnapshotInfo& snapshot) {
    if (!is_on_) return;
    const auto to_nanoseconds = clock_.makeConverter();
    const auto copy = [&](const auto& from, auto& to) {
      to.assign(from.begin(), from.end());
      for (auto& each : to) each.time_.t_ = to_nanoseconds(each.time_.approx_t_) / 1000;
    };
    const std::lock_guard lock(mutex_);
    for (const auto& [device, entries] : entries_) copy(entries, snapshot.device_traces.at(device));
    copy(annotations_, snapshot.external_annotations);
  }

 private:
  using Annotation = c10::CachingDeviceAllocator::AnnotationEntry;

  /// Events come from frees and from under the pool's locks, where nothing may be thrown.
  template <typename Body>
  static void reporting_failure(Body body) noexcept {
    try {
      body();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "snugfit: an allocator event was lost: %s\n", error.what());
    }
  }

  caching::TraceEntry to_entry(const Event& event) const {
    const std::vector<std::string>& compiling = labels().compile_contexts;
    return {event.action,
            event.device,
            reinterpret_cast<std::size_t>(event.address),
            event.bytes,
            event.stream,
            event.pool,
            c10::getApproximateTime(),
            frames_when_ >= caching::RecordContext::ALLOC ? event.frames : nullptr,
            compiling.empty() ? "N/A" : compiling.back(),
            labels().metadata};
  }

  template <typename Entry>
  void keep(std::deque<Entry>& newest, Entry entry) const {
    newest.push_back(std::move(entry));
    while (newest.size() > most_entries_) newest.pop_front();
  }

  std::atomic<bool> is_on_{false};
  std::atomic<bool> has_trackers_{false};
  std::atomic<caching::CreateContextFn> gather_frames_{nullptr};
  std::atomic<caching::RecordContext> frames_when_{caching::RecordContext::NEVER};
  c10::ApproximateClockToUnixTimeConverter clock_;

  std::mutex mutex_;  // Guards the next four. Nothing is called under it.
  std::vector<Action> skipped_;
  std::size_t most_entries_ = 1;
  std::map<DeviceIndex, std::deque<caching::TraceEntry>> entries_;
  std::deque<Annotation> annotations_;

  std::recursive_mutex tracking_;  // Trackers count on being called one at a time.
  std::vector<caching::AllocatorTraceTracker> trackers_;
};

}  // namespace snugfit::hooks
