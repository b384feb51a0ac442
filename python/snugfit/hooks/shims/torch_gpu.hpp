#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "client.hpp"
#include "torch_private_pools.hpp"
#include "torch_segments.hpp"
#include "torch_statistics.hpp"
#include "torch_streams.hpp"

namespace snugfit::hooks {

/// PyTorch's blocks, streams and private pools on one GPU. It is never destroyed.
class Gpu {
 public:
  using ExternalReader = std::pair<Gpu*, cudaStream_t>;

  struct Block {
    void* address = nullptr;
    std::size_t bytes = 0;
    StreamRef stream{};
    MempoolId_t pool{};
    /// Declared to the pool at the free, when PyTorch too needs them to be valid.
    std::vector<ExternalReader> external_readers{};
  };

  Gpu(c10::DeviceIndex index, Client& client)
      : index_(index),
        client_(client),
        allocator_(*client.stack().top),
        budget_(client.stack().pool ? client.stack().pool->budget()
                                    : client.stack().direct->budget()),
        configured_limit_(budget_->ceiling_bytes()),
        statistics_(client.stack()),
        pools_(client.stack().pool),
        streams_(allocator_.device()),
        pressure_(allocator_.on_pressure([this](const Pressure&) { release_unused_pools(); })) {}

  Device& device() const { return *allocator_.device(); }
  Statistics& statistics() { return statistics_; }

  template <typename StreamOrHandle>
  StreamRef stream_of(StreamOrHandle stream) {
    const std::lock_guard lock(mutex_);
    return streams_.owner(stream);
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
    lock.unlock();
    std::vector<Stream> readers;  // Each fences its work as it ends.
    for (const auto& [gpu, handle] : block.external_readers) {
      Result<Stream> reader = Stream::borrow(gpu->allocator_.device(), handle);
      Client::complain(reader ? allocator_.record_use(address, *reader) : reader.error());
      if (reader) readers.push_back(*std::move(reader));
    }
    client_.deallocate(address, block.stream);
    tell_profiler(address, -1, block.bytes, statistics_.freed(block.bytes));
    return true;
  }

  /// `reader` is a stream of `gpu`, which may be another.
  void record_use(void* address, Gpu& gpu, c10::cuda::CUDAStream reader) {
    const bool external = TorchStreams::is_external(reader);
    const StreamRef user = external ? StreamRef() : gpu.reader_of(reader.stream());
    {
      const std::lock_guard lock(mutex_);
      const auto found = blocks_.find(address);
      TORCH_CHECK(found != blocks_.end(), "snugfit: record_stream on a block that is not live");
      Block& block = found->second;
      if (&gpu == this && reader.stream() == block.stream.native()) return;
      if (external) {
        std::erase(block.external_readers, ExternalReader(&gpu, reader.stream()));
        block.external_readers.emplace_back(&gpu, reader.stream());
        return;
      }
      pools_.route(user);
    }
    check(allocator_.record_use(address, user));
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
      const auto unused = with_pools([](PrivatePools& pools) { return pools.unused(); });
      if (unused.empty() || !synchronize()) return;
      const auto groups = with_pools([&](PrivatePools& pools) { return pools.forget(unused); });
      for (const Group group : groups) check(client_.stack().pool->release_group(group));
    });
  }

  /// Programs count on this to wait for the whole GPU, as cudaFree does.
  void empty_cache() noexcept {
    release_unused_pools();
    outside_captures([this] {
      if (synchronize()) checked(allocator_.trim({.wait = true}));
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

  std::size_t available_bytes() const { return allocator_.available_bytes(); }

  std::vector<SegmentInfo> segments() {
    const Snapshot snapshot = checked(allocator_.snapshot());
    const std::lock_guard lock(mutex_);
    return to_segments(snapshot, index_, [this](Group group) { return pools_.id_of(group); });
  }

 private:
  StreamRef reader_of(cudaStream_t handle) {
    const std::lock_guard lock(mutex_);
    return streams_.reader(handle);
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

  /// False if another thread has just begun a capture.
  bool synchronize() const {
    const Status waited = device().synchronize();
    if (waited || waited.error().code() != ErrorCode::kCapturing) check(waited);
    return waited.ok();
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
  TorchStreams streams_;
  std::unordered_map<void*, Block> blocks_;

  Subscription pressure_;
};

}  // namespace snugfit::hooks
