#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>

#include "allocator/block_ledger.hpp"
#include "allocator/guard/inspector.hpp"

namespace snugfit::detail {

/// A guard's freed blocks, which are the ledger's pending and idle ones. Each is poisoned once its
/// work has finished, and inspected again before the inner allocator gets it back, oldest first.
/// The owner locks. A call that takes the lock leaves it locked, but may unlock it meanwhile.
class Quarantine {
 public:
  using Entry = BlockLedger::Entry;
  using Lock = std::unique_lock<std::mutex>;

  /// No block moves on while `may_touch_device` is false.
  Quarantine(Allocator& inner, BlockLedger& ledger, StreamTracker& streams, Inspector& inspector,
             std::function<bool()> may_touch_device)
      : inner_(inner),
        ledger_(ledger),
        streams_(streams),
        inspector_(inspector),
        may_touch_device_(std::move(may_touch_device)) {}

  /// Takes in a live block that is freed on `stream`.
  Status admit(Entry block, const StreamRef& stream);
  /// Frees a block in the inner allocator at once.
  Status give_back(Entry block, const StreamRef& stream, Lock& lock) noexcept;

  /// Poisons the blocks whose work has finished.
  void settle(BlockLedger::Sweep sweep) noexcept;
  /// The same, after waiting for the work on all that has been freed so far.
  Status settle_by_waiting(Lock& lock) noexcept;
  /// Gives back poisoned blocks for as long as `keep_bytes` of them would be left.
  Status shrink(std::size_t keep_bytes, Lock& lock) noexcept;
  /// How many poisoned blocks have gone back. Needs no lock.
  std::uint64_t evictions() const noexcept { return evictions_; }

 private:
  Status poison_in_stream_order(Entry block, const StreamRef& stream, Waits& waits);

  Allocator& inner_;
  BlockLedger& ledger_;
  StreamTracker& streams_;
  Inspector& inspector_;
  const std::function<bool()> may_touch_device_;
  std::atomic<std::uint64_t> evictions_{0};
};

}  // namespace snugfit::detail
