#pragma once

#include <array>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "allocator/stream_tracker.hpp"
#include "allocator/tag_counts.hpp"
#include "core/address.hpp"
#include "snugfit/allocator.hpp"

namespace snugfit::detail {

/// The books of an allocator that takes each block from a source of its own. A block is live, then
/// pending while its streams' work runs, then idle until it is removed. The owner locks.
class BlockLedger {
 public:
  struct Block {
    BlockInfo info;  ///< As it was while live, but for the state: kFree means idle.
    void* base = nullptr;
    std::size_t base_bytes = 0;  ///< What the source gave, padding included.
    Waits uses{};  ///< Its users while it is live, and then the work that it waits for.
    bool guarded = false;
    bool shareable = false;
    /// Set while its back zone is not filled in: after a resize, until this work has finished.
    std::optional<Waits> back_zone_after{};
    bool is_shrinking = false;
    /// The fork generation in which a fill was queued behind its work. No child runs that.
    std::optional<std::uint64_t> filled_at_free_in{};
  };
  using Blocks = std::list<Block>;
  using Entry = Blocks::iterator;

  /// A block outside the books, which can go back in without allocating.
  struct Removed {
    /// Takes the place and size of a block that has no padding.
    void move_to(const BlockInfo& now) noexcept;

    Blocks block;
    std::map<Address, Entry>::node_type index;
  };

  enum class Sweep {
    kFew,  ///< Constant time per block that it settles, and takes turns over the rest.
    kAll,
  };

  explicit BlockLedger(const Allocator& owner) : owner_(owner) {}

  /// Fills in the id, tag and group. Throws std::bad_alloc, with nothing changed.
  void add(Block block, const AllocationOptions& options);
  /// The live block that starts at `pointer`, or the error that names the misuse.
  Result<Entry> find_live(const void* pointer) const;
  static void add_use(Entry block, const PendingWork& use);
  void resize(Entry block, std::size_t bytes, std::size_t base_bytes) noexcept;
  /// Makes a live block pending.
  void mark_freed(Entry block, Waits waits) noexcept;
  /// The same for a block that nobody freed, after what its users have queued so far.
  void mark_abandoned(Entry block, Timeline* also) noexcept;

  /// Makes a pending block idle if its work has finished.
  bool try_settle(Entry block) noexcept;
  template <typename OnIdle>
  void settle(Sweep sweep, OnIdle&& on_idle) {
    std::size_t misses_left = sweep == Sweep::kAll ? pending_.size() : 2;
    for (std::size_t left = pending_.size(); left > 0 && misses_left > 0; --left) {
      if (turn_ == pending_.end()) turn_ = pending_.begin();
      const Entry block = turn_++;
      if (try_settle(block)) {
        on_idle(block);
      } else {
        --misses_left;
      }
    }
  }
  /// Work on the oldest pending block that can be waited for. The next sweep starts there.
  PendingWork next_wait() noexcept;
  /// Blocks for that work, with the owner's lock released.
  Status wait_for_oldest(std::unique_lock<std::mutex>& lock) noexcept;

  Removed remove(Entry block) noexcept;
  /// A live block's tag must have been held meanwhile.
  void restore(Removed removed) noexcept;
  TagCounts& tags() noexcept { return tags_; }
  /// Leaks the books, so that no event is released.
  void abandon() noexcept;

  /// Each is oldest first.
  Blocks& live() noexcept { return live_; }
  Blocks& pending() noexcept { return pending_; }
  Blocks& idle() noexcept { return idle_; }
  const Blocks& live() const noexcept { return live_; }
  const Blocks& pending() const noexcept { return pending_; }
  const Blocks& idle() const noexcept { return idle_; }
  /// Whether a wait would end some pending block's. With an `id`, other threads' newer blocks
  /// cannot prolong the waiting for ever.
  bool can_wait(std::uint64_t up_to_id = ~std::uint64_t{0}) const noexcept;
  /// The sum of base_bytes of the pending blocks that a graph holds.
  std::size_t graph_bytes() const noexcept;
  /// Sums of base_bytes.
  std::size_t held_bytes() const noexcept { return stats_.held_bytes; }
  std::size_t pending_bytes() const noexcept { return pending_bytes_; }
  std::size_t idle_bytes() const noexcept { return idle_bytes_; }
  std::size_t freed_bytes() const noexcept { return pending_bytes_ + idle_bytes_; }

  /// The counts, and the live and held figures.
  const Stats& stats() const noexcept { return stats_; }
  void note_size(std::size_t bytes) noexcept {
    stats_.largest_allocation = std::max(stats_.largest_allocation, bytes);
  }
  void reset_peaks() noexcept;
  /// The blocks and holders, and one region for each block.
  Snapshot snapshot() const;
  std::vector<Holder> holders() const;
  Status check_invariants() const;

 private:
  Blocks& list_for(BlockState state) noexcept;
  void count_in(const Block& block) noexcept;
  void count_out(Entry block) noexcept;
  void move(Entry block, BlockState state) noexcept;

  const Allocator& owner_;
  Blocks live_;
  Blocks pending_;
  Blocks idle_;
  Entry turn_ = pending_.end();
  std::map<Address, Entry> index_;
  Stats stats_;
  TagCounts tags_;
  std::size_t pending_bytes_ = 0;
  std::size_t idle_bytes_ = 0;
  // Memory that went back to its source leaves no other sign by which to name a double free.
  std::array<const void*, 1024> recently_removed_{};
  std::size_t removals_ = 0;
};

}  // namespace snugfit::detail
