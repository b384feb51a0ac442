#include "device/captures.hpp"

#include <chrono>
#include <thread>

#include "core/status.hpp"

namespace snugfit::detail {
namespace {

constinit std::atomic<int> whole_device_calls{0};
constinit std::atomic<bool> any_found{false};

struct Found {
  struct Entry {
    std::weak_ptr<Timeline> timeline;
    const Timeline* origin;
    const CapturedGraph* graph;
    std::uint64_t thread;
  };

  static Found& instance() {
    static auto* const found = new Found;  // Outlives static pools.
    return *found;
  }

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
  Found& found = Found::instance();
  found.forget_if([](const Found::Entry& entry) { return entry.timeline.expired(); });
  const std::lock_guard lock(found.mutex);
  captures.reserve(found.entries.size());
  for (const Found::Entry& entry : found.entries) {
    if (auto timeline = entry.timeline.lock())
      captures.push_back({std::move(timeline), entry.thread});
  }
  return captures;
}

/// Forgets the captures that have ended, whatever their device.
std::vector<FoundCapture> captures_still_on() {
  std::vector<FoundCapture> captures = living_entries();
  std::erase_if(captures, [](const FoundCapture& capture) {
    CapturedGraph* const graph = capture.timeline->graph();
    if (graph->is_capturing()) return false;
    Found::instance().forget_if([&](const Found::Entry& entry) { return entry.graph == graph; });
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
  Found::instance();  // For its fork hook.
  if (device.active_captures() == 0 && found_captures(device).empty()) return {};
  return Error(ErrorCode::kCapturing, "a device cannot be waited for during a graph capture");
}

std::shared_ptr<Timeline> graph_timeline(const std::shared_ptr<Timeline>& origin,
                                         const std::shared_ptr<CapturedGraph>& graph) {
  Found& found = Found::instance();
  {
    const std::lock_guard lock(found.mutex);
    for (Found::Entry& entry : found.entries) {
      if (entry.origin != origin.get() || entry.graph != graph.get()) continue;
      entry.thread = this_thread_number();
      if (auto timeline = entry.timeline.lock()) return timeline;
    }
  }
  captures_still_on();
  auto timeline = std::make_shared<Timeline>(origin, graph);
  const std::lock_guard lock(found.mutex);
  found.entries.push_back({timeline, origin.get(), graph.get(), this_thread_number()});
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
