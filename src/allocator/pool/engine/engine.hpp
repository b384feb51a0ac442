#pragma once

#include "allocator/pool/engine/groups.hpp"
#include "allocator/pool/engine/growth.hpp"

namespace snugfit::detail {

/// All that calls the driver for memory. One mutex guards it, and a shard's lock is taken inside
/// that one. Nothing here blocks for queued work: it says what to wait for, and its caller waits
/// with no lock held.
class Engine {
 public:
  Engine(Shards& shards, std::unique_ptr<Memory> memory, const StreamTracker& streams);
  /// Waits for queued work, so that nothing is unmapped under it even now.
  ~Engine();

  Status start(bool preallocate);
  /// One try at a request that its own lane could not serve.
  Outcome place(Shard& shard, const Request& request);
  Outcome wake(Group group);
  /// The driver must not be called again.
  void abandon() noexcept { memory_->abandon(); }

  const Memory& memory() const noexcept { return *memory_; }
  void reset_peak() noexcept { memory_->reset_peak(); }
  Groups& groups() noexcept { return groups_; }
  Reclaimer& reclaimer() noexcept { return reclaimer_; }

 private:
  Status keep_house(Shard& shard);
  template <typename Attempt>
  Outcome keeping_nothing_on_failure(Attempt attempt);

  Shards& shards_;
  const std::unique_ptr<Memory> memory_;
  AddressSpace addresses_;
  Growth growth_;
  Reclaimer reclaimer_;
  Groups groups_;
  Survey survey_;
};

}  // namespace snugfit::detail
