#include "device/captures.hpp"

#include <chrono>
#include <thread>

#include "core/status.hpp"
#include "device/known_streams.hpp"

namespace snugfit::detail {
namespace {

constinit std::atomic<int> whole_device_calls{0};
constinit std::atomic<bool> any_found{false};

struct Found {
  struct Entry {
    std::weak_ptr<Timeline> timeline;
    NativeStream native;
    const CapturedGraph* graph;
    std::uint64_t thread;
  };

  template <typename Test>
  void forget_if(Test test) {
    const std::lock_guard lock(mutex);
    std::erase_if(entries, test);
    any_found = !entries.empty();
  }

  std::vector<Entry> entries;
  ForkSafeMutex mutex{LockRank::kLeaf};
  ForkHooks in_child{LockRank::kLeaf, nullptr, nullptr, nullptr,
                     [](void*) { whole_device_calls = 0; }};
};

/// A timeline may die with the last of these, so they are dropped outside the lock.
std::vector<FoundCapture> living_entries() {
  std::vector<FoundCapture> captures;
  Found& found = process_wide<Found>();
  found.forget_if([](const Found::Entry& entry) { return entry.timeline.expired(); });
  const std::lock_guard lock(found.mutex);
  captures.reserve(found.entries.size());
  for (const Found::Entry& entry : found.entries) {
    if (auto timeline = entry.timeline.lock())
      captures.push_back({std::move(timeline), entry.thread == this_thread_number()});
  }
  return captures;
}

/// Forgets the captures that have ended, whatever their device.
std::vector<FoundCapture> captures_still_on() {
  std::vector<FoundCapture> captures = living_entries();
  std::erase_if(captures, [](const FoundCapture& capture) {
    CapturedGraph* const graph = capture.timeline->graph();
    if (graph->is_capturing()) return false;
    process_wide<Found>().forget_if(
        [&](const Found::Entry& entry) { return entry.graph == graph; });
    return true;
  });
  return captures;
}

}  // namespace

void begin_announced_capture(Device& device) noexcept {
  ++device.active_captures();
  while (whole_device_calls > 0) std::this_thread::sleep_for(std::chrono::microseconds(50));
}

void end_announced_capture(Device& device) noexcept { --device.active_captures(); }

WholeDeviceCall::WholeDeviceCall() noexcept { ++whole_device_calls; }
WholeDeviceCall::~WholeDeviceCall() { --whole_device_calls; }

Status WholeDeviceCall::allowed_on(Device& device) const {
  process_wide<Found>();  // For its fork hook.
  return device.active_captures() == 0 ? Status() : capture_forbids_the_wait();
}

Error capture_forbids_the_wait() {
  return Error(ErrorCode::kCapturing, "a graph is being captured, which this wait would break");
}

bool is_unannounced_capture_on(Device& device) {
  return device.possible_captures() != 0 &&
         (!found_captures(device).empty() || known_streams_of(device).any_is_capturing());
}

std::shared_ptr<Timeline> graph_timeline(const std::shared_ptr<Timeline>& origin,
                                         const std::shared_ptr<CapturedGraph>& graph) {
  // By handle, since a library may borrow the stream anew for each call.
  const NativeStream native = origin->native();
  const bool is_threads_own = is_either_default_stream(origin->device(), native);
  Found& found = process_wide<Found>();
  {
    const std::lock_guard lock(found.mutex);
    for (Found::Entry& entry : found.entries) {
      if (entry.native != native || entry.graph != graph.get()) continue;
      if (is_threads_own && entry.thread != this_thread_number()) continue;
      entry.thread = this_thread_number();
      if (auto timeline = entry.timeline.lock()) return timeline;
    }
  }
  captures_still_on();
  auto timeline = std::make_shared<Timeline>(origin, graph);
  const std::lock_guard lock(found.mutex);
  found.entries.push_back({timeline, native, graph.get(), this_thread_number()});
  any_found = true;
  return timeline;
}

bool may_have_found_captures() noexcept { return any_found; }

std::vector<FoundCapture> found_captures(Device& device) {
  if (!any_found) return {};
  std::vector<FoundCapture> captures = captures_still_on();
  std::erase_if(captures, [&](const FoundCapture& capture) {
    return &capture.timeline->device().active_captures() != &device.active_captures();
  });
  return captures;
}

}  // namespace snugfit::detail
