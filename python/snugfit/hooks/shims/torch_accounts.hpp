#pragma once

#include <c10/core/impl/GPUTrace.h>

#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "snugfit/config.hpp"
#include "torch_history.hpp"
#include "torch_statistics.hpp"

namespace snugfit::hooks {

/// Follows what happens to one GPU's memory, and puts it into PyTorch's statistics and history.
class Accounts {
 public:
  using Stat = Statistics::Stat;

  /// While it lives, memory that this thread takes from the driver is put down to this request.
  struct Cause {
    Cause(bool is_small, MempoolId_t pool, void* stream, const History::Frames& frames)
        : is_small(is_small), pool(std::move(pool)), stream(stream), frames(frames) {}
    Cause(const Cause&) = delete;
    Cause& operator=(const Cause&) = delete;
    ~Cause() { current = outer; }

    static inline thread_local const Cause* current = nullptr;

    const bool is_small;
    const MempoolId_t pool;
    void* const stream;
    const History::Frames& frames;
    const Cause* const outer = std::exchange(current, this);
  };

  Accounts(DeviceIndex index, Allocator& allocator, History& history)
      : index_(index), history_(history) {
    const Snapshot earlier = allocator.snapshot().value();
    for (const RegionInfo& region : earlier.regions)
      add(region.address, region.bytes, region.handle);
    for (const AliasInfo& alias : earlier.aliases) {
      auto* address = static_cast<std::byte*>(alias.address);
      for (const Backing::Piece& piece : backing_.pieces_of(alias.home, alias.bytes))
        add(std::exchange(address, address + piece.bytes), piece.bytes, piece.memory->handle);
    }
    regions_ = allocator.device()->observe(
        {[this](void* address, std::size_t bytes) { add(address, bytes, std::nullopt); },
         [this](void* address, std::size_t) { remove(address); },
         [this](void* address, PhysicalHandle handle) { add(address, handle.bytes, handle.value); },
         [this](void* address, PhysicalHandle) { remove(address); }});
  }

  template <typename Body>
  auto with_statistics(Body body) {
    const std::lock_guard lock(mutex_);
    return body(statistics_);
  }

  /// Held, and in no tensor.
  std::size_t idle_bytes() {
    const Statistics::Totals totals = with_statistics(std::mem_fn(&Statistics::totals));
    return totals.reserved_bytes - std::min(totals.reserved_bytes, totals.allocated_bytes);
  }

  /// Takes in the segments of PyTorch's own allocator.
  void follow_native(const caching::TraceEntry& entry) noexcept {
    auto* const begin = reinterpret_cast<std::byte*>(entry.addr_);
    if (entry.action_ == Action::SEGMENT_ALLOC) add(begin, entry.size_, std::nullopt);
    if (entry.action_ == Action::SEGMENT_FREE) remove(begin);
    if (entry.action_ != Action::SEGMENT_MAP && entry.action_ != Action::SEGMENT_UNMAP) return;
    // It unmaps in other runs than it mapped, but both are made of these pages.
    constexpr std::size_t kPage = 2 * kMiB;
    for (std::size_t offset = 0; offset < entry.size_; offset += kPage) {
      if (entry.action_ == Action::SEGMENT_UNMAP) {
        remove(begin + offset);
      } else {
        add(begin + offset, kPage, ~(entry.addr_ + offset));  // A number that no handle has.
      }
    }
  }

  /// Only a handle's mapping at home counts: one in a view shows the same bytes again.
  void add(void* address, std::size_t bytes, std::optional<std::uint64_t> handle) noexcept {
    const Cause* const cause = Cause::current;
    const Backing::Memory memory{static_cast<std::byte*>(address), bytes, handle,
                                 cause != nullptr && cause->is_small,
                                 cause != nullptr ? cause->pool : MempoolId_t()};
    try {
      const std::lock_guard lock(mutex_);
      if (!backing_.add(memory)) return;
      statistics_.count_memory(&Stat::increase, memory);
    } catch (const std::bad_alloc&) {
      return;  // An observer may not throw, so the figures go without this memory.
    }
    history_.add(event_for(handle ? Action::SEGMENT_MAP : Action::SEGMENT_ALLOC, memory));
  }

  void remove(void* address) noexcept {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Backing::Memory> memory = backing_.remove(address);
    if (!memory) return;
    statistics_.set_edge_bytes(*memory, 0);
    statistics_.count_memory(&Stat::decrease, *memory);
    lock.unlock();
    history_.add(event_for(memory->handle ? Action::SEGMENT_UNMAP : Action::SEGMENT_FREE, *memory));
  }

  Statistics::Totals count_block(Statistics::Change change, void* address, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    statistics_.count_block(change, bytes);
    count_edges(change, address, bytes);
    return statistics_.totals();
  }

  /// Blocks that wake lie on new memory. `for_each_block` must give all that have been counted.
  template <typename ForEachBlock>
  void count_edges_again(ForEachBlock for_each_block) {
    const std::lock_guard lock(mutex_);
    backing_.for_each_memory(
        [&](Backing::Memory& memory) { statistics_.set_edge_bytes(memory, 0); });
    for_each_block(
        [&](void* block, std::size_t bytes) { count_edges(&Stat::increase, block, bytes); });
  }

  /// PyTorch knows no memory with two addresses. So as in a snapshot, the bytes of a block in a
  /// view leave their home for as long as it lives.
  void record_alloc(const History::Event& block) {
    record_pieces_in_a_view(block, Action::SEGMENT_UNMAP, Action::SEGMENT_MAP);
    history_.add(block);
  }
  void record_free(History::Event block) {
    for (const Action action : {Action::FREE_REQUESTED, Action::FREE_COMPLETED}) {
      block.action = action;
      history_.add(block);
    }
    record_pieces_in_a_view(block, Action::SEGMENT_MAP, Action::SEGMENT_UNMAP);
  }

  /// PyTorch's own allocator does this for its blocks.
  void tell_profilers(void* block, std::size_t bytes, int sign, Statistics::Totals totals) const {
    c10::reportMemoryUsageToProfiler(
        block, sign * static_cast<std::int64_t>(Statistics::granted(bytes)), totals.allocated_bytes,
        totals.reserved_bytes, c10::Device(c10::kCUDA, index_));
    const auto* const sanitizer = c10::impl::GPUTrace::get_trace();
    if (sanitizer == nullptr) [[likely]]
      return;
    const auto address = reinterpret_cast<std::uintptr_t>(block);
    if (sign > 0) (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, address);
    if (sign < 0) (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, address);
  }

  /// The region that holds a block, or all the handles that it touches.
  std::pair<void*, std::size_t> memory_around(void* address, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    const std::vector<Backing::Piece> pieces = backing_.pieces_of(address, bytes);
    TORCH_CHECK(!pieces.empty(), "snugfit: the tensor's group is asleep");
    std::byte* const begin = pieces.front().mapped_at;
    return {begin, pieces.back().mapped_at + pieces.back().memory->bytes - begin};
  }

 private:
  using Action = History::Action;

  History::Event event_for(Action action, const Backing::Memory& memory) const {
    const Cause* const cause = Cause::current;
    return {action,
            index_,
            memory.home,
            memory.bytes,
            cause != nullptr ? cause->stream : nullptr,
            memory.pool,
            cause != nullptr ? cause->frames : nullptr};
  }

  /// Needs the lock.
  void count_edges(Statistics::Change change, void* address, std::size_t bytes) {
    const auto count = [&](Backing::Memory& memory, std::size_t inside) {
      const std::size_t old = memory.edge_bytes;
      statistics_.set_edge_bytes(memory, change == &Stat::increase
                                             ? std::min(old + inside, memory.bytes)
                                             : old - std::min(old, inside));
    };
    backing_.for_each_edge(address, Statistics::granted(bytes), count);
  }

  void record_pieces_in_a_view(const History::Event& block, Action at_home, Action in_the_view) {
    if (!history_.is_on()) return;
    void* const address = const_cast<void*>(block.address);
    const std::size_t bytes = Statistics::granted(block.bytes);
    const auto record = [&](Action action, const void* at, std::size_t size) {
      history_.record({action, index_, at, size, block.stream, block.pool, block.frames});
    };
    const std::lock_guard lock(mutex_);
    const std::vector<Backing::Piece> pieces = backing_.pieces_of(address, bytes);
    if (pieces.empty() || !pieces.front().is_in_a_view()) return;
    // Unmapping comes first, or the sum would pass what is held.
    if (in_the_view == Action::SEGMENT_UNMAP) record(in_the_view, address, bytes);
    for (const Backing::Piece& piece : pieces) record(at_home, piece.at_home(), piece.bytes);
    if (in_the_view == Action::SEGMENT_MAP) record(in_the_view, address, bytes);
  }

  const DeviceIndex index_;
  History& history_;
  std::mutex mutex_;  // Taken under the pool's locks, so no allocator is called under it.
  Backing backing_;
  Statistics statistics_;
  Subscription regions_;
};

}  // namespace snugfit::hooks
