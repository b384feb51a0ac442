#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "snugfit/device.hpp"

namespace snugfit::detail {

/// A point in one stream's work. 0 is before all of it.
using Stamp = std::uint64_t;

/// The recorded events of one timeline that are not known to have finished. The owner locks.
class Fences {
 public:
  /// Released with its last holder, who may be waiting for it outside the lock.
  using Event = std::shared_ptr<const NativeEvent>;

  struct Fence {
    Stamp covers;
    std::uint64_t age;  ///< In a process-wide order.
    Event event;
    /// A later fence would cover that wait too, so none can stand in for this one.
    bool precedes_a_wait = false;
  };

  explicit Fences(Device& device) noexcept : device_(device) {}

  /// Adds the event that `record` gives.
  Status add(Stamp covers, const std::function<Result<NativeEvent>()>& record);
  /// The oldest that covers `stamp`, or null.
  const Fence* covering(Stamp stamp) const noexcept;
  Fence* newest() noexcept { return fences_.empty() ? nullptr : &fences_.back(); }

  /// Asks the driver for the latest stamp that has finished; 0 if none has.
  Stamp poll();
  void drop_through(Stamp finished) noexcept;

  bool is_crowded() const noexcept { return fences_.size() >= crowded_at_; }
  /// Drops every second fence for which a later one can stand in.
  void thin() noexcept;

 private:
  static constexpr std::size_t kFewestThatCrowd = 128;

  Device& device_;
  std::vector<Fence> fences_;  // Oldest first.
  std::size_t crowded_at_ = kFewestThatCrowd;
};

}  // namespace snugfit::detail
