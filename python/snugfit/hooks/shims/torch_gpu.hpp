#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "client.hpp"
#include "torch_current_stream.hpp"
#include "torch_private_pools.hpp"
#include "torch_segments.hpp"
#include "torch_statistics.hpp"

namespace snugfit::hooks {

/// PyTorch's blocks, streams and private pools on one GPU. It is never destroyed.
class Gpu {
 public:
  struct Block {
    void* address = nullptr;
    std::size_t bytes = 0;
    StreamRef stream{};
    MempoolId_t pool{};
    /// Declared to the pool only at the free, since for these it covers no later work.
    std::vector<StreamRef> bare_uses{};
  };

  Gpu(c10::DeviceIndex index, Client& client)
      : index_(index),
        client_(client),
        allocator_(*client.stack().top),
        budget_(client.stack().pool ? client.stack().pool->budget()
                                    : client.stack().direct->budget()),
        configured_limit_(budget_->limit_bytes()),
        statistics_(allocator_),
        pools_(client.stack().pool),
        pressure_(device().on_pressure([this](std::size_t) { release_unused_pools(); })) {}

  Device& device() const { return *allocator_.device(); }
  Statistics& statistics() { return statistics_; }

  /// PyTorch never destroys the streams that it made, so frees on them need no driver call. It
  /// vouches for no other, and names an external one by its address, which is even.
  StreamRef stream_of(c10::cuda::CUDAStream stream) {
    const cudaStream_t handle = stream.stream();
    if (stream.id() != 0 && stream.id() % 2 == 0) return known_stream(handle);
    const std::lock_guard lock(mutex_);
    auto found = streams_.find(handle);
    if (found == streams_.end()) {
      found = streams_.emplace(handle, checked(Stream::borrow(allocator_.device(), handle))).first;
    }
    return found->second;
  }

  StreamRef known_stream(cudaStream_t handle) {
    const std::lock_guard lock(mutex_);
    const auto found = streams_.find(handle);
    return found == streams_.end() ? StreamRef::bare(handle) : found->second;
  }

  Result<void*> allocate(std::size_t bytes, const StreamRef& stream) {
    const MempoolId_t pool = with_pools([&](PrivatePools& pools) { return pools.route(stream); });
    return place({nullptr, bytes, stream, pool});
  }

  /// Allocates the block as described: at its address, if it has one.
  Result<void*> place(Block block) {
    AllocationOptions options;
    options.stream = block.stream;
    options.address = block.address;
    if (block.pool != MempoolId_t()) {
      options.group = with_pools([&](PrivatePools& pools) { return pools.group_of(block.pool); });
    }
    const std::size_t bytes = block.bytes;
    const Result<void*> placed = client_.allocate(bytes, options);
    if (!placed) return placed;
    block.address = *placed;
    {
      const std::lock_guard lock(mutex_);
      blocks_.emplace(*placed, std::move(block));
    }
    tell_profiler(*placed, 1, bytes, statistics_.allocated(bytes));
    return placed;
  }

  /// False if the block is not on this GPU.
  bool free(void* address) {
    std::unique_lock lock(mutex_);
    const auto entry = blocks_.extract(address);
    if (!entry) return false;
    const Block& block = entry.mapped();
    const bool in_private_pool = pools_.use_count(block.pool) > 0;
    lock.unlock();
    if (!in_private_pool) cover_current_stream(block);
    for (const StreamRef& use : block.bare_uses) {
      Client::complain(allocator_.record_use(address, use));
    }
    client_.deallocate(address, block.stream);
    tell_profiler(address, -1, block.bytes, statistics_.freed(block.bytes));
    return true;
  }

  void record_use(void* address, const StreamRef& stream) {
    {
      const std::lock_guard lock(mutex_);
      const auto found = blocks_.find(address);
      TORCH_CHECK(found != blocks_.end(), "snugfit: record_stream on a block that is not live");
      Block& block = found->second;
      if (stream == block.stream) return;
      pools_.route(stream);
      if (stream.is_bare()) {
        std::erase(block.bare_uses, stream);
        block.bare_uses.push_back(stream);
        return;
      }
    }
    check(allocator_.record_use(address, stream));
  }

  template <typename Body>
  std::invoke_result_t<Body, PrivatePools&> with_pools(Body body) {
    const std::lock_guard lock(mutex_);
    return body(pools_);
  }

  /// By address.
  std::vector<Block> blocks_in(MempoolId_t pool) {
    std::vector<Block> blocks;
    const std::lock_guard lock(mutex_);
    for (const auto& [address, block] : blocks_) {
      if (block.pool == pool) blocks.push_back({address, block.bytes, block.stream, pool});
    }
    std::sort(blocks.begin(), blocks.end(),
              [](const Block& left, const Block& right) { return left.address < right.address; });
    return blocks;
  }

  /// Nobody says on which stream a graph was last replayed, so its memory waits for a moment at
  /// which the whole GPU can be synchronised: a new capture, empty_cache, or a shortage.
  void release_unused_pools() noexcept {
    outside_captures([this] {
      const auto groups = with_pools([](PrivatePools& pools) { return pools.take_unused(); });
      if (!groups.empty()) synchronize();
      for (const Group group : groups) check(client_.stack().pool->release_group(group));
    });
  }

  /// Programs count on this to wait for the whole GPU, as cudaFree does.
  void empty_cache() noexcept {
    release_unused_pools();
    outside_captures([this] {
      synchronize();
      checked(allocator_.trim({.wait = true}));
    });
  }

  double fraction() const { return fraction_; }

  /// A fraction can lower the pool's limit, but not raise it above what the user configured.
  void set_fraction(double fraction) {
    fraction_ = fraction;
    const double bytes = fraction * static_cast<double>(device().info().total_bytes);
    budget_->set_limit(std::min(configured_limit_, static_cast<std::size_t>(bytes)));
    if (budget_->used_bytes() > budget_->limit_bytes()) empty_cache();
  }

  /// About the largest request that would succeed now.
  std::size_t room() const {
    const Stats stats = allocator_.stats();
    const std::size_t fresh = std::min(budget_->available_bytes(), checked(device().free_bytes()));
    return fresh + stats.held_bytes - std::min(stats.held_bytes, stats.live_bytes);
  }

  std::vector<SegmentInfo> segments() {
    const Snapshot snapshot = checked(allocator_.snapshot());
    const std::lock_guard lock(mutex_);
    return to_segments(snapshot, index_, [this](Group group) { return pools_.id_of(group); });
  }

 private:
  /// PyTorch's own allocator reuses a block on its first stream only, so programs get by without
  /// record_stream where that stream waits before its next use. Our pool may hand the block to any
  /// stream, so it also waits for the likely reader: the stream that is current at the free.
  void cover_current_stream(const Block& block) {
    const auto current = CurrentStream::if_known(index_);
    if (!current || current->stream() == block.stream.native()) return;
    if (device().active_captures() > 0) return;  // Such a block is kept for the graph anyway.
    Client::complain(allocator_.record_use(block.address, stream_of(*current)));
  }

  /// Runs housekeeping that a capture forbids. Destructors call it, so it throws nothing.
  template <typename Body>
  void outside_captures(Body body) noexcept {
    if (device().active_captures() > 0) return;
    try {
      body();
    } catch (const std::exception& error) {
      Client::complain(Error(ErrorCode::kDeviceError, error.what()));
    }
  }

  void synchronize() const {
    const c10::cuda::CUDAGuard current(index_);
    C10_CUDA_CHECK(cudaDeviceSynchronize());
  }

  void tell_profiler(void* address, int sign, std::size_t bytes, Statistics::Totals totals) const {
    c10::reportMemoryUsageToProfiler(
        address, sign * static_cast<std::int64_t>(Statistics::granted(bytes)),
        totals.allocated_bytes, totals.reserved_bytes, c10::Device(c10::kCUDA, index_));
  }

  const c10::DeviceIndex index_;
  Client& client_;
  Allocator& allocator_;
  const std::shared_ptr<Budget> budget_;
  const std::size_t configured_limit_;
  std::atomic<double> fraction_{1.0};
  Statistics statistics_;

  std::mutex mutex_;  // Guards the next three. Never held across an allocation or a free.
  PrivatePools pools_;
  std::unordered_map<void*, Block> blocks_;
  std::unordered_map<cudaStream_t, Stream> streams_;

  Subscription pressure_;
};

}  // namespace snugfit::hooks
