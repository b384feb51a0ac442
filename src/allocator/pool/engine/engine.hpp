#pragma once

#include "allocator/pool/engine/groups.hpp"
#include "allocator/pool/engine/growth.hpp"
#include "allocator/pool/engine/repayment.hpp"
#include "allocator/pool/engine/stitcher.hpp"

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
  /// The same for one that grows a block, in place or by moving its pages. `shard` has the block.
  Outcome grow(Shard& shard, const Request& request);
  Outcome wake(Group group) {
    return keeping_nothing_on_failure([&] { return groups_.wake(group); });
  }

  const Memory& memory() const noexcept { return *memory_; }
  Memory& memory() noexcept { return *memory_; }
  Groups& groups() noexcept { return groups_; }
  Reclaimer& reclaimer() noexcept { return reclaimer_; }
  Repayment& repayment() noexcept { return repayment_; }

 private:
  class Attempt;
  class Placement;
  class FixedPlacement;

  Outcome place_at_an_address(Shard& shard, const Request& request, ArenaId arena);
  Status keep_house(Shard& shard);
  /// What was taken for a request that then failed is of more use to the device.
  template <typename Attempt>
  Outcome keeping_nothing_on_failure(Attempt attempt) {
    const std::size_t held = memory_->held_bytes();
    Outcome outcome = catching(attempt);
    if (!is<Served>(outcome) && memory_->held_bytes() > held && reclaimer_.may_give_back()) {
      (void)memory_->release_spares();
    }
    return outcome;
  }

  Shards& shards_;
  const std::unique_ptr<Memory> memory_;
  AddressSpace addresses_;
  Growth growth_;
  Reclaimer reclaimer_;
  Stitcher stitcher_;
  Groups groups_;
  Repayment repayment_;
  /// Set from when a request makes do without what the driver refused until the pool next grows.
  /// It counts the requests that growth might have spared a wait.
  std::optional<std::uint64_t> waits_since_refusal_;
  std::uint64_t waits_at_the_limit_ = 0;  // The same, since an automatic limit last rose.
  Survey survey_;  // Scratch space, kept so that a request seldom needs the heap.
};

}  // namespace snugfit::detail
