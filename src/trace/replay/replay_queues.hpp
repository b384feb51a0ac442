#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <vector>

#include "snugfit/replay.hpp"
#include "snugfit/simulated_device.hpp"

namespace snugfit::detail {

/// The streams of a replay. On the simulated device it also plays the program's kernels: work on
/// a block at each of its events, which finishes `lag` events later.
class ReplayQueues {
 public:
  static Result<ReplayQueues> create(const std::shared_ptr<Device>& device, std::size_t count,
                                     const ReplayOptions& options);

  /// None, if the replay uses no streams.
  const StreamRef& operator[](std::size_t stream) const noexcept { return refs_[stream]; }

  bool queues_work() const noexcept { return simulated_ != nullptr; }
  /// Orders what `stream` queues next after all that `other` has queued.
  Status order_after(std::size_t stream, std::size_t other);
  /// The first work on new bytes.
  Status write(std::size_t stream, const void* address, std::size_t bytes);
  /// Later work on it. A stream other than its `home` first waits for that one, as programs must.
  Status read(std::size_t stream, std::size_t home, const void* address, std::size_t bytes);
  /// Finishes the work that is due after one more event.
  Status end_event();
  Status finish_all();

 private:
  struct Work {
    Ticket ticket;
    std::uint64_t event;
  };

  Status queue(std::size_t stream, const Touch& touch);
  Status check_device() const;

  std::vector<Stream> streams_;
  std::vector<StreamRef> refs_;
  SimulatedDevice* simulated_ = nullptr;
  std::deque<Work> unfinished_;
  std::uint64_t event_ = 0;
  std::size_t lag_ = 0;
  bool verify_ = false;
  std::size_t earlier_violations_ = 0;
};

}  // namespace snugfit::detail
