#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "device/timeline.hpp"

// The graph captures of the process: those that were announced, and those that a call ran into.
namespace snugfit::detail {

/// Counts an announced capture, and returns once no call on a whole device can break it.
void begin_announced_capture(Device& device) noexcept;
void end_announced_capture(Device& device) noexcept;

/// While it lives, an announced capture waits to begin.
class WholeDeviceCall {
 public:
  WholeDeviceCall() noexcept;
  WholeDeviceCall(const WholeDeviceCall&) = delete;
  WholeDeviceCall& operator=(const WholeDeviceCall&) = delete;
  ~WholeDeviceCall();

  /// kCapturing during an announced capture.
  Status allowed_on(Device& device) const;
};

/// The timeline of what `origin` is capturing into `graph`, which this thread has just found.
std::shared_ptr<Timeline> graph_timeline(const std::shared_ptr<Timeline>& origin,
                                         const std::shared_ptr<CapturedGraph>& graph);

struct FoundCapture {
  std::shared_ptr<Timeline> timeline;
  bool is_this_threads = false;  ///< The calling thread was the last to name its stream.
};

/// False if none is on. It makes no driver call, so it stays true until found_captures has looked.
bool may_have_found_captures() noexcept;
/// Those that were not announced, are still on, and affect `device`.
std::vector<FoundCapture> found_captures(Device& device);
/// Whether one was found, or shows on a stream that is vouched for. Hold no timeline's lock.
bool is_unannounced_capture_on(Device& device);

Error capture_forbids_the_wait();

}  // namespace snugfit::detail
