#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "snugfit/allocator.hpp"
#include "snugfit/bfc_allocator.hpp"
#include "snugfit/trace.hpp"

namespace snugfit {

/// How a replay names the trace's streams to the allocator. A device without streams gets kNone.
enum class ReplayStreams { kObjects, kBareHandles, kNone };

/// Some of the bytes of a block in a view, at the address of the regions that hold them.
struct ReplayPiece {
  void* home = nullptr;
  std::size_t bytes = 0;
};

/// The state just after one event.
struct ReplaySample {
  std::size_t pass = 0;
  std::size_t event = 0;    ///< An index into Trace::events.
  void* address = nullptr;  ///< Of the event's block, which a resize may have moved.
  std::size_t bytes = 0;    ///< Of the event's block, scaled.
  std::size_t live_bytes = 0;
  std::size_t held_bytes = 0;
  /// In the block's order, if the event has just put it in a view or resized it there. Valid only
  /// during the call.
  std::span<const ReplayPiece> pieces{};
};

/// How replay() runs a trace. Neither of the callbacks may throw.
struct ReplayOptions {
  /// Check that live blocks are aligned and share no byte through any address, and on the simulated
  /// device that no block reaches a stream ahead of earlier work on its bytes. The allocator is
  /// asked only which mappings it already has.
  bool verify = false;
  /// Fill each block, and read it back before its free. Needs a device with copies.
  bool verify_contents = false;
  ReplayStreams streams = ReplayStreams::kObjects;
  /// Queued work completes this many events late. Needs the simulated device.
  std::size_t lag = 0;
  /// After each pass the blocks still live are freed and all work completes.
  std::size_t passes = 1;
  /// Multiplies every size, rounding up, to fit a trace to a smaller or larger device.
  double scale = 1;
  /// Make the requests that failed in the original run too. One that succeeds is undone at once.
  bool include_failed = false;
  /// End each pass after this many of the trace's events.
  std::size_t max_events = std::numeric_limits<std::size_t>::max();

  /// Called every 1,024 events, counted over all passes. Returning false cancels the replay.
  std::function<bool(std::uint64_t done, std::uint64_t total)> progress{};
  /// Called after every event that is replayed.
  std::function<void(const ReplaySample&)> on_event{};
};

/// How far a replay came, and what it cost.
struct ReplayResult {
  bool completed = false;  ///< Every pass ran to its end.
  bool cancelled = false;  ///< By ReplayOptions::progress.
  /// The kOutOfMemory that ended the replay, if one did.
  std::optional<Error> error{};
  std::size_t failed_event = 0;  ///< The index in Trace::events of that request.

  std::uint64_t events = 0;         ///< Carried out, over all passes.
  std::size_t peak_live_bytes = 0;  ///< A block that is being moved counts once.
  std::size_t peak_held_bytes = 0;
  std::uint64_t driver_calls = 0;  ///< As in Stats, over all passes.
  std::vector<std::uint64_t> driver_calls_by_pass{};
  std::uint64_t host_waits = 0;  ///< As in Stats, over all passes.
  double seconds = 0;            ///< Spent on the events, checks and callbacks included.
  /// What a program would have copied, for the resizes that the allocator could not do in place.
  std::uint64_t copied_bytes = 0;
};

/// Runs a trace of one device on `allocator`, whose peaks it resets first, and frees all that it
/// allocated. Running out of memory and being cancelled are results; any other failure is an
/// error, kCorruption if verification found it. A block that cannot be resized in place is
/// allocated anew, and then the old one is freed. A group that cannot sleep has its blocks freed,
/// and allocated again when it wakes.
Result<ReplayResult> replay(const Trace& trace, Allocator& allocator,
                            const ReplayOptions& options = {}) noexcept;

/// A fresh pool on a fresh simulated device.
struct Simulation {
  PoolOptions pool{};                 ///< Its limit is ignored.
  std::size_t page_bytes = 2 * kMiB;  ///< 0 for a device that cannot map pages.
  ReplayOptions replay{};
  /// If it is not 0 the pool has its automatic limit, as by default, on a device of this size
  /// where others hold all but the capacity.
  std::size_t device_bytes = 0;
};

/// Replays under a limit of `capacity_bytes`; 0 leaves room to spare.
Result<ReplayResult> simulate(const Trace& trace, std::size_t capacity_bytes,
                              const Simulation& simulation = {}) noexcept;

/// The smallest capacity at which simulate() completes, to within 0.05%, by bisection upward from
/// the peak live bytes; 0 if the trace allocates nothing. Classic regions can fail again at some
/// larger capacity. Progress starts anew with each probe, and cancelling is kFailedPrecondition.
Result<std::size_t> find_capacity(const Trace& trace, const Simulation& simulation = {}) noexcept;

}  // namespace snugfit
