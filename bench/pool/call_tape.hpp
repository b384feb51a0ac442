#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "snugfit/device.hpp"

namespace snugfit::bench {

/// A call on a device's streams or events, with slots for its handles so that any device can take
/// it.
struct TapedCall {
  enum class Kind : std::uint8_t {
    kCreateStream,
    kDestroyStream,
    kStreamIdle,
    kSynchronizeStream,
    kStreamId,
    kIsCapturing,
    kCaptureOn,
    kRecordEvent,
    kEventDone,
    kWaitEvent,
    kSynchronizeEvent,
    kReleaseEvent,
    kSynchronizeDevice,
    kRecordDeviceEvent,
  };

  Kind kind{};
  std::uint32_t stream = 0;  ///< Slot 0 is the null handle.
  std::uint32_t event = 0;
};

struct CallTape {
  std::vector<TapedCall> calls;
  std::uint32_t slots = 1;
};

/// Passes every call on to `inner`, and adds those on streams and events to the tape, which must
/// outlive it. For one thread.
std::shared_ptr<Device> make_taping_device(std::shared_ptr<Device> inner, CallTape& tape);

/// Its taped calls return at once, so playing a tape on it costs only the loop.
std::unique_ptr<Device> make_idle_device();

/// Makes the calls, keeping their handles in the tape's number of `slots`.
void play_calls(std::span<const TapedCall> calls, Device& device, std::span<void*> slots);

}  // namespace snugfit::bench
