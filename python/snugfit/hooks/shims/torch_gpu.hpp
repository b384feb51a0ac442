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
#include "torch_accounts.hpp"
#include "torch_callers.hpp"
#include "torch_native_pools.hpp"
#include "torch_routes.hpp"
#include "torch_segments.hpp"
#include "torch_sleep_groups.hpp"
#include "torch_streams.hpp"

namespace snugfit::hooks {

/// PyTorch's blocks, streams and private pools on one GPU. It is never destroyed.
class Gpu {
 public:
  using ExternalReader = std::pair<Gpu*, cudaStream_t>;

  enum class Source {
    kPool,
    kUncached,  ///< A plain allocation of its own, which goes back to the driver at its free.
    kNative,    ///< PyTorch's own allocator.
  };

  struct Block {
    cudaStream_t handle() const noexcept { return static_cast<cudaStream_t>(stream.native()); }

    void* address = nullptr;
    std::size_t bytes = 0;
    StreamRef stream{};
    MempoolId_t pool{};
    Source source = Source::kPool;
    History::Frames frames{};
    bool is_asleep = false;
    /// Declared to the pool at the free, when PyTorch too needs them to be valid.
    std::vector<ExternalReader> external_readers{};
    std::vector<c10::cuda::CUDAStream> native_readers{};
  };

  Gpu(DeviceIndex index, Client& client, caching::CUDAAllocator& native, History& history)
      : index_(index),
        client_(client),
        allocator_(*client.stack().top),
        history_(history),
        configured_limit_(allocator_.budget()->ceiling_bytes()),
        accounts_(index, allocator_, history),
        native_pools_(native, index),
        pools_(client.stack().pool),
        routes_(client.stack().pool, pools_),
        streams_(allocator_.device()),
        own_pressure_(allocator_.on_pressure([this](const Pressure&) {
          run_free_memory_callbacks();
          release_unused_pools();
        })) {}

  DeviceIndex index() const noexcept { return index_; }
  const AllocatorStack& stack() const noexcept { return client_.stack(); }
  Device& device() const { return *allocator_.device(); }
  Accounts& accounts() { return accounts_; }
  NativePools& native_pools() { return native_pools_; }

  /// Among them is the one that frees sent tensors which their receivers have dropped.
  static void run_free_memory_callbacks() noexcept {
    complaining([] {
      for (const std::string& name : c10::FreeCudaMemoryCallbacksRegistry()->Keys())
        c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute();
    });
  }

  template <typename StreamOrHandle>
  StreamRef stream_of(StreamOrHandle stream) {
    const std::lock_guard lock(mutex_);
    return streams_.owner(stream);
  }

  template <typename Body>
  std::invoke_result_t<Body, PrivatePools&> with_pools(Body body) {
    const std::lock_guard lock(mutex_);
    return body(pools_);
  }

  void begin_route(MempoolId_t id, Routes::Filter filter) {
    release_unused_pools();
    const std::lock_guard lock(mutex_);
    routes_.begin(id, std::move(filter), streams_.owner(c10::cuda::getCurrentCUDAStream(index_)));
  }

  void end_route(MempoolId_t id) {
    const c10::cuda::CUDAStream current = c10::cuda::getCurrentCUDAStream(index_);
    const std::lock_guard lock(mutex_);
    routes_.end(id, TorchStreams::is_external(current) ? std::nullopt
                                                       : std::optional(streams_.owner(current)));
  }

  /// Decides where a request goes.
  Block plan(std::size_t bytes, const StreamRef& stream, bool caches) {
    Block block{.bytes = bytes, .stream = stream};
    block.frames = history_.gather(caching::RecordContext::STATE);
    const SleepGroup entered = SleepGroups::entered;
    // Work outside the group goes on using such state while the group sleeps.
    const bool stays_awake = entered != 0 && is_for_lasting_state();
    const SleepGroup sleep_group = stays_awake ? 0 : entered;
    TORCH_CHECK(!SleepGroups::is_asleep(sleep_group),
                "snugfit: the group is asleep; wake it before you make a tensor in it");
    const std::lock_guard lock(mutex_);
    MempoolId_t graph;
    block.pool = routes_.route(stream, graph);
    if (stays_awake) block.pool = graph != MempoolId_t() ? pools_.awake_twin_of(graph) : graph;
    if (block.pool == MempoolId_t() && sleep_group != 0)
      block.pool = pools_.own_pool_of(sleep_group);
    PrivatePools::Pool* const pool = block.pool != MempoolId_t() ? &pools_.at(block.pool) : nullptr;

    if (is_in_a_memory_saver_region() || (pool != nullptr && pool->is_native)) {
      block.source = Source::kNative;
      if (sleep_group != 0)
        TORCH_WARN_ONCE(
            "snugfit: a tensor of PyTorch's own allocator will not sleep with its group");
    } else if (pool != nullptr) {
      if (pool->sleeps_with == 0) pool->sleeps_with = sleep_group;
      if (graph != MempoolId_t() && graph != block.pool) pools_.keep_in_place(block.pool);
    } else if (!caches) {
      block.source = Source::kUncached;
    }
    return block;
  }

  /// Allocates the block as described: at its address, if it has one.
  Result<void*> place(Block block) {
    const Accounts::Cause cause(Statistics::is_small(block.bytes), block.pool, block.handle(),
                                block.frames);
    Result<void*> placed = block.source == Source::kNative ? take_native(block) : take(block);
    if (!placed) return placed;
    block.address = *placed;
    adopt(block);
    return placed;
  }

  /// Enters a block that has been allocated.
  void adopt(const Block& block) {
    std::unique_lock lock(mutex_);
    blocks_.emplace(block.address, block);
    const auto totals = accounts_.count_block(&Stat::increase, block.address, block.bytes);
    lock.unlock();
    if (is_watched()) accounts_.record_alloc(event_for(History::Action::ALLOC, block));
    if (block.source != Source::kNative)
      accounts_.tell_profilers(block.address, block.bytes, 1, totals);
  }

  /// Strikes a block off and does not free it. None if it is not on this GPU.
  std::optional<Block> disown(void* address) {
    std::unique_lock lock(mutex_);
    auto entry = blocks_.extract(address);
    if (!entry) return std::nullopt;
    Block& block = entry.mapped();
    const auto totals = accounts_.count_block(&Stat::decrease, address, block.bytes);
    lock.unlock();
    if (is_watched() && !block.is_asleep) {
      if (History::Frames own = history_.gather(caching::RecordContext::ALL)) block.frames = own;
      accounts_.record_free(event_for(History::Action::FREE_REQUESTED, block));
    }
    if (block.source != Source::kNative) accounts_.tell_profilers(address, block.bytes, -1, totals);
    return std::move(block);
  }

  /// False if the block is not on this GPU.
  bool free(void* address) {
    std::optional<Block> block = disown(address);
    if (!block) return false;
    if (block->source == Source::kNative) {
      const bool has_readers = !block->native_readers.empty();
      native_pools_.free(address, std::move(block->native_readers));
      if (has_readers) outside_captures([this] { native_pools_.settle(); });
      return true;
    }
    std::vector<Stream> readers;  // Each fences its work as it ends.
    for (const auto& [gpu, handle] : block->external_readers) {
      Result<Stream> reader = Stream::borrow(gpu->allocator_.device(), handle);
      Client::complain(reader ? allocator_.record_use(address, *reader) : reader.error());
      if (reader) readers.push_back(*std::move(reader));
    }
    client_.deallocate(address, block->stream);
    if (block->source == Source::kUncached) empty_cache();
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
      if (&gpu == this && reader.stream() == block.handle()) return;
      if (block.source == Source::kNative) return add_once(block.native_readers, reader);
      if (external) return add_once(block.external_readers, ExternalReader(&gpu, reader.stream()));
      MempoolId_t graph;
      routes_.route(user, graph);
    }
    check(allocator_.record_use(address, user));
  }

  std::optional<Block> find(const void* address) {
    const std::lock_guard lock(mutex_);
    const auto found = blocks_.find(const_cast<void*>(address));
    return found != blocks_.end() ? std::optional(found->second) : std::nullopt;
  }

  /// Of the block that `address` lies in. For an error's message, so it may be slow.
  History::Frames frames_around(const void* address) {
    const std::lock_guard lock(mutex_);
    for (const auto& [begin, block] : blocks_) {
      if (begin <= address && address < static_cast<std::byte*>(begin) + block.bytes)
        return block.frames;
    }
    return nullptr;
  }

  /// By address, and without their readers.
  std::vector<Block> blocks_in(MempoolId_t pool) {
    std::vector<Block> blocks;
    const std::lock_guard lock(mutex_);
    for (const auto& [address, block] : blocks_) {
      if (block.pool == pool)
        blocks.push_back({address, block.bytes, block.stream, pool, block.source, block.frames});
    }
    std::ranges::sort(blocks, {}, &Block::address);
    return blocks;
  }

  History::Event event_for(History::Action action, const Block& block) const {
    return {action, index_, block.address, block.bytes, block.handle(), block.pool, block.frames};
  }

  /// Nobody says on which stream a graph was last replayed, so its memory waits for a moment at
  /// which the whole GPU can be synchronised: a new capture, empty_cache, or a shortage.
  void release_unused_pools() noexcept {
    outside_captures([this] {
      std::unique_lock lock(mutex_);
      const auto is_unused = [](const PrivatePools::Pool& pool) { return pool.uses == 0; };
      std::vector<MempoolId_t> unused = pools_.ids_where(is_unused);
      std::erase_if(unused, [this](MempoolId_t id) {
        return pools_.at(id).outlives_its_uses && has_blocks_in(id);
      });
      lock.unlock();
      if (unused.empty() || !synchronize()) return;
      for (const MempoolId_t& id : unused) {
        end_registration(id);
        with_pools([&](PrivatePools& pools) { pools.forget_if_unused(id, has_blocks_in(id)); });
      }
    });
  }

  /// Programs count on this to wait for the whole GPU, as cudaFree does.
  void empty_cache() noexcept {
    release_unused_pools();
    empty_native_cache();
    outside_captures([this] {
      if (synchronize()) checked(allocator_.trim({.wait = true}));
    });
  }

  /// False if a capture is on.
  bool synchronize() {
    const Status waited = device().synchronize();
    if (waited || waited.error().code() != ErrorCode::kCapturing) check(waited);
    if (waited) accounts_.with_statistics(std::mem_fn(&Statistics::count_synchronization));
    return waited.ok();
  }

  /// PyTorch knows no tensor without memory, so its history shows those that sleep as freed.
  void show_as_asleep(MempoolId_t pool, bool is_asleep) {
    const auto action = is_asleep ? History::Action::FREE_REQUESTED : History::Action::ALLOC;
    const std::lock_guard lock(mutex_);
    for (auto& [address, block] : blocks_) {
      if (block.pool != pool || block.source == Source::kNative) continue;
      if (std::exchange(block.is_asleep, is_asleep) == is_asleep || !is_watched()) continue;
      is_asleep ? accounts_.record_free(event_for(action, block))
                : accounts_.record_alloc(event_for(action, block));
    }
  }

  /// After groups have slept or woken.
  void recount() {
    const std::lock_guard lock(mutex_);
    accounts_.count_edges_again([this](auto count) {
      for (const auto& [address, block] : blocks_) count(address, block.bytes);
    });
  }

  /// Runs `body(statistics)` on figures that are up to date.
  template <typename Body>
  auto with_statistics(Body body) {
    const std::uint64_t host_waits = allocator_.stats().host_waits;
    return accounts_.with_statistics([&](Statistics& statistics) {
      statistics.count_host_waits(host_waits);
      return body(statistics);
    });
  }

  double fraction() const { return fraction_; }

  /// A fraction can lower the pool's limit, but not raise it above what the user configured.
  void set_fraction(double fraction) {
    fraction_ = fraction;
    Budget& budget = *allocator_.budget();
    const double bytes = fraction * static_cast<double>(device().info().total_bytes);
    budget.set_limit(std::min(configured_limit_, static_cast<std::size_t>(bytes)));
    if (budget.used_bytes() > budget.limit_bytes()) empty_cache();
  }

  /// The pool's own, without those of PyTorch's allocator.
  std::vector<SegmentInfo> segments() {
    const Snapshot snapshot = checked(allocator_.snapshot());
    const std::lock_guard lock(mutex_);
    return to_segments(snapshot, index_, [this](Group group) { return pools_.id_of(group); });
  }

  /// Those that are unmapped only after trackers have heard SEGMENT_FREE, and so may be registered.
  /// To ask for one MemPool's is to register it.
  std::vector<SegmentInfo> segments_that_stay(MempoolId_t asked_for) {
    const auto begin = [&](PrivatePools& pools) { return pools.begin_registration(asked_for); };
    if (history_.has_trackers() && with_pools(begin))
      tell_trackers_of_segments(asked_for, History::Action::SEGMENT_ALLOC);
    std::vector<SegmentInfo> all = segments();
    const std::lock_guard lock(mutex_);
    std::erase_if(all, [this](const SegmentInfo& segment) {
      const MempoolId_t id = segment.owner_private_pool_id;
      return segment.is_expandable && !(pools_.has(id) && pools_.at(id).is_registered);
    });
    return all;
  }

  void add_frames_to(SegmentInfo& segment) {
    std::size_t address = segment.address;
    const std::lock_guard lock(mutex_);
    for (caching::BlockInfo& shown : segment.blocks) {
      const auto block = blocks_.find(reinterpret_cast<void*>(address));
      if (block != blocks_.end()) shown.context_when_allocated = block->second.frames;
      address += shown.size;
    }
  }

 private:
  using Stat = Statistics::Stat;

  template <typename Item>
  static void add_once(std::vector<Item>& items, const Item& item) {
    if (std::ranges::find(items, item) == items.end()) items.push_back(item);
  }

  bool is_watched() const noexcept { return history_.is_on() || history_.has_trackers(); }

  /// Needs the lock.
  bool has_blocks_in(MempoolId_t pool) const {
    return std::ranges::any_of(blocks_,
                               [&](const auto& entry) { return entry.second.pool == pool; });
  }

  StreamRef reader_of(cudaStream_t handle) {
    const std::lock_guard lock(mutex_);
    return streams_.reader(handle);
  }

  Result<void*> take(const Block& block) {
    AllocationOptions options;
    options.stream = block.stream;
    options.address = block.address;
    options.shareable = block.source == Source::kUncached;
    if (block.pool != MempoolId_t())
      options.group = with_pools([&](PrivatePools& pools) { return pools.group_of(block.pool); });
    return client_.allocate(block.bytes, options);
  }

  /// It knows nothing of the pool's idle memory. A pool's own allocator may raise any kind of
  /// error.
  Result<void*> take_native(const Block& block) {
    std::call_once(native_has_served_, [this] {
      device_pressure_ = device().on_pressure([this](std::size_t) { empty_native_cache(); });
    });
    outside_captures([this] { native_pools_.settle(); });
    for (const bool is_last_try : {false, true}) {
      try {
        return native_pools_.allocate(block.pool, block.bytes, block.handle(), block.address);
      } catch (const c10::Error& error) {
        if (error.msg().find("out of memory") == std::string::npos) throw;
        if (is_last_try) {
          return Error(ErrorCode::kOutOfMemory,
                       c10::str("the request is for a pool that PyTorch's own allocator serves, "
                                "whose figures leave out the other tensors. It says: ",
                                error.msg()));
        }
      }
      run_free_memory_callbacks();
      empty_cache();
    }
    __builtin_unreachable();
  }

  void empty_native_cache() noexcept {
    outside_captures([this] { native_pools_.empty_cache([this] { return synchronize(); }); });
  }

  void end_registration(MempoolId_t id) {
    const auto was_registered = [&](PrivatePools& pools) {
      return pools.use_count(id) == 0 && pools.has(id) &&
             std::exchange(pools.at(id).is_registered, false);
    };
    if (with_pools(was_registered)) tell_trackers_of_segments(id, History::Action::SEGMENT_FREE);
  }

  /// They heed only what is allocated and freed as a segment, which mapped memory never is.
  void tell_trackers_of_segments(MempoolId_t id, History::Action action) {
    for (const SegmentInfo& segment : segments()) {
      if (segment.owner_private_pool_id != id || !segment.is_expandable) continue;
      history_.tell_trackers({action, index_, reinterpret_cast<void*>(segment.address),
                              segment.total_size, nullptr, id});
    }
  }

  /// Destructors and pressure callbacks may throw nothing.
  template <typename Body>
  static void complaining(Body body) noexcept {
    try {
      body();
    } catch (const std::exception& error) {
      Client::complain(Error(ErrorCode::kDeviceError, error.what()));
    }
  }

  /// Runs housekeeping that a capture forbids.
  template <typename Body>
  void outside_captures(Body body) noexcept {
    complaining([&] {
      if (device().active_captures() > 0) {
        const std::lock_guard lock(mutex_);
        routes_.end_finished_captures();
      }
      if (device().active_captures() == 0) body();
    });
  }

  const DeviceIndex index_;
  Client& client_;
  Allocator& allocator_;
  History& history_;
  const std::size_t configured_limit_;
  std::atomic<double> fraction_{1.0};
  Accounts accounts_;
  NativePools native_pools_;

  std::mutex mutex_;  // Guards the next four. Never held across an allocation or a free.
  PrivatePools pools_;
  Routes routes_;
  TorchStreams streams_;
  std::unordered_map<void*, Block> blocks_;

  Subscription own_pressure_;
  std::once_flag native_has_served_;
  Subscription device_pressure_;
};

}  // namespace snugfit::hooks
