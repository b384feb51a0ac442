#pragma once

#include <c10/cuda/CUDAGuard.h>
#include <c10/util/env.h>

#include <atomic>
#include <string>

#include "torch_checkpoint.hpp"
#include "torch_gpus.hpp"
#include "torch_refusals.hpp"
#include "torch_sharing.hpp"

namespace snugfit::hooks {

/// PyTorch's whole allocator interface: the two functions of its pluggable allocator cannot give
/// statistics or graphs. SNUGFIT_TORCH_HAS_ names the methods that the installed release declares.
class CudaAllocator final : public caching::CUDAAllocator {
 public:
  /// The one of the process. It is never destroyed, as tensors outlive every static destructor.
  static inline CudaAllocator* installed = nullptr;

  CudaAllocator(OpenClient open_client, CUDAAllocator& native)
      : native_(native), gpus_(open_client, native, history_), sharing_(native) {}

  Gpus& gpus() noexcept { return gpus_; }
  TensorSharing& sharing() noexcept { return sharing_; }
  /// A forked child cannot use CUDA, and may have inherited a held lock.
  void note_fork() noexcept { is_forked_ = initialized_; }

  std::string name() override { return "snugfit"; }
  bool initialized() override { return initialized_; }
  bool isEnabled() const override { return caches_; }
  void enable(bool value) override { caches_ = value; }

  void init(int device_count) override {
    if (initialized_) return;
    native_.init(device_count);
    native_.attachAllocatorTraceTracker([this](const caching::TraceEntry& entry) {
      if (Gpu* const gpu = gpus_.find(entry.device_)) gpu->accounts().follow_native(entry);
    });
    initialized_ = true;
  }

  // Blocks.

  c10::DataPtr allocate(std::size_t bytes) override {
    return own(raw_alloc(bytes), c10::cuda::current_device());
  }

  void* raw_alloc(std::size_t bytes) override {
    if (bytes == 0) return nullptr;
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    Gpu& gpu = gpus_.open(stream.device_index());
    return take(gpu, gpu.plan(bytes, gpu.stream_of(stream), caches()));
  }

  void* raw_alloc_with_stream(std::size_t bytes, cudaStream_t stream) override {
    if (bytes == 0) return nullptr;
    Gpu& gpu = gpus_.open(c10::cuda::current_device());
    return take(gpu, gpu.plan(bytes, gpu.stream_of(stream), caches()));
  }

#ifdef SNUGFIT_TORCH_HAS_allocateWithAddress
  c10::DataPtr allocateWithAddress(std::size_t bytes, void* address) override {
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    if (bytes == 0) return own(nullptr, stream.device_index());
    TORCH_CHECK(address != nullptr, "snugfit: cannot allocate at the null address");
    Gpu& gpu = gpus_.open(stream.device_index());
    Gpu::Block block = gpu.plan(bytes, gpu.stream_of(stream), true);
    if (block.pool == MempoolId_t()) {
      unsupported("a chosen address outside a private pool, where free pages move",
                  "allocate the storage in a MemPool or a graph");
    }
    block.address = address;
    return own(checked(gpu.place(block)), gpu.index());
  }
#endif

  void raw_delete(void* pointer) override { release(pointer); }
  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& block, c10::cuda::CUDAStream stream) override {
    // Memory from DLPack, another process or a graph's replay has another owner.
    if (block.get() == nullptr || block.get_deleter() != &release) return;
    gpus_.open(block.device().index())
        .record_use(block.get(), gpus_.open(stream.device_index()), stream);
  }

#ifdef SNUGFIT_TORCH_HAS_allocation_stream_info
  /// Without an answer, as in a private pool, a lazy clone copies at once.
  std::optional<c10::AllocationStreamInfo> allocation_stream_info(
      const void* pointer) const override {
    const std::optional<Gpus::Found> found = gpus_.find_block(pointer);
    if (!found || found->block.pool != MempoolId_t()) return std::nullopt;
    const auto stream =
        c10::cuda::getStreamFromExternal(found->block.handle(), found->gpu->index());
    return c10::AllocationStreamInfo{stream, 0, false};
  }
#endif

  void* getBaseAllocation(void* pointer, std::size_t* bytes) override {
    const auto [gpu, block] = gpus_.block_at(pointer);
    const auto [base, size] = gpu->accounts().memory_around(pointer, block.bytes);
    if (bytes != nullptr) *bytes = size;
    return base;
  }

  void emptyCache(MempoolId_t /*pool*/) override {
    if (is_forked_) return;
    if (sharing_.has_sent()) Gpu::run_free_memory_callbacks();
    for (Gpu* const gpu : gpus_.opened()) gpu->empty_cache();
  }

  // Other processes and other GPUs.

  caching::ShareableHandle shareIpcHandle(void* pointer) override {
    return sharing_.send(gpus_, pointer);
  }

  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    return sharing_.receive(gpus_.open(c10::cuda::current_device()), handle);
  }

  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    C10_CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice,
                                   c10::cuda::getCurrentCUDAStream()));
  }

  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device,
                          std::size_t bytes, cudaStream_t stream, bool peers) override {
    // Without peer access, mapped memory can be copied between GPUs by the second form alone.
    return peers || to_device == from_device
               ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream)
               : cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
  }

  void enablePeerAccess(DeviceIndex index, DeviceIndex peer) override {
    // Open devices reach each other's mapped memory; PyTorch's own call covers plain regions.
    gpus_.open(index);
    gpus_.open(peer);
    native_.enablePeerAccess(index, peer);
  }

  // Limits and statistics.

  double getMemoryFraction(DeviceIndex index) override {
    const Gpu* const gpu = gpus_.find(index);
    return gpu != nullptr ? gpu->fraction() : 1.0;
  }

  void setMemoryFraction(double fraction, DeviceIndex index) override {
    TORCH_CHECK(fraction >= 0 && fraction <= 1, "the memory fraction ", fraction,
                " is not between 0 and 1");
    gpus_.open(index).set_fraction(fraction);
    native_.setMemoryFraction(fraction, index);
  }

  void cacheInfo(DeviceIndex index, std::size_t* largest) override {
    *largest = gpus_.open(index).stack().top->available_bytes();
  }

  caching::DeviceStats getDeviceStats(DeviceIndex index) override {
    Gpu* const gpu = gpus_.find(index);
    return gpu != nullptr ? gpu->with_statistics(std::mem_fn(&Statistics::read))
                          : caching::DeviceStats();
  }

  void resetAccumulatedStats(DeviceIndex index) override {
    if (Gpu* const gpu = gpus_.find(index))
      gpu->with_statistics(std::mem_fn(&Statistics::reset_accumulated));
  }

  void resetPeakStats(DeviceIndex index) override {
    if (Gpu* const gpu = gpus_.find(index))
      gpu->with_statistics(std::mem_fn(&Statistics::reset_peaks));
  }

  std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex index) override {
    return native_.getExpandableSegmentSizes(index);
  }

  // Snapshots, history and observers.

  caching::SnapshotInfo snapshot(MempoolId_t pool, bool include_traces) override {
    const bool is_for_show = only_shows_snapshots(__builtin_return_address(0));
    caching::SnapshotInfo snapshot = native_.snapshot(pool, false);
    std::vector<SegmentInfo> segments;
    for (Gpu* const gpu : gpus_.opened()) {
      for (SegmentInfo& segment : is_for_show ? gpu->segments() : gpu->segments_that_stay(pool)) {
        if (pool == MempoolId_t() || pool == segment.owner_private_pool_id)
          segments.push_back(std::move(segment));
      }
    }
    put_first(std::move(segments), snapshot.segments);
    for (SegmentInfo& segment : snapshot.segments)
      gpus_.open(segment.device).add_frames_to(segment);

    snapshot.device_traces.assign(c10::cuda::device_count(), {});
    if (!include_traces) return snapshot;
    for (Gpu* const gpu : gpus_.opened()) {
      const auto totals = gpu->with_statistics(std::mem_fn(&Statistics::totals));
      history_.record({History::Action::SNAPSHOT, gpu->index(), nullptr, totals.allocated_bytes,
                       nullptr, pool});
    }
    history_.copy_to(snapshot);
    return snapshot;
  }

  bool isHistoryEnabled() override { return history_.is_on(); }

  void recordHistory(bool enabled, caching::CreateContextFn gather_frames, std::size_t most_entries,
                     caching::RecordContext frames_when, bool clear,
                     const std::vector<std::string>& skipped_actions) override {
    history_.configure(enabled, gather_frames, most_entries, frames_when, clear, skipped_actions);
  }

  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& facts) override {
    if (history_.is_on()) history_.annotate(c10::cuda::current_device(), facts);
  }

  void pushCompileContext(std::string& context) override {
    History::labels().compile_contexts.push_back(context);
  }

  void popCompileContext() override {
    std::vector<std::string>& contexts = History::labels().compile_contexts;
    if (!contexts.empty()) contexts.pop_back();
  }

  void setUserMetadata(const std::string& metadata) override {
    History::labels().metadata = metadata;
  }
  std::string getUserMetadata() override { return History::labels().metadata; }

#ifdef SNUGFIT_TORCH_HAS_supportsUserMetadata
  bool supportsUserMetadata() override { return true; }
#endif

#ifdef SNUGFIT_TORCH_HAS_annotateMemory
  void annotateMemory(const void* pointer, const std::string& metadata) override {
    auto [gpu, block] = gpus_.block_at(pointer);
    block.frames = history_.gather(caching::RecordContext::ALLOC);
    history_.record(gpu->event_for(History::Action::ANNOTATE, block), &metadata);
  }
#endif

#ifdef SNUGFIT_TORCH_HAS_getContextForPointer
  History::Frames getContextForPointer(const void* pointer) override {
    for (Gpu* const gpu : gpus_.opened()) {
      if (History::Frames frames = gpu->frames_around(pointer)) return frames;
    }
    return nullptr;
  }
#endif

  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    refusals_.attach(std::move(observer));
  }

#ifdef SNUGFIT_TORCH_HAS_attachOomRejectionObserver
  /// It watches a policy of PyTorch's own allocator.
  void attachOomRejectionObserver(caching::OomRejectionObserver observer) override {
    native_.attachOomRejectionObserver(std::move(observer));
  }
#endif

  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
    history_.attach(std::move(tracker));
  }

  // Private pools and graphs.

  void createOrIncrefPool(DeviceIndex index, MempoolId_t id,
                          std::shared_ptr<CUDAAllocator> source) override {
    Gpu& gpu = gpus_.open(index);
    const bool is_native = source != nullptr;
    if (source) gpu.native_pools().create(id, std::move(source));
    gpu.with_pools([&](PrivatePools& pools) {
      PrivatePools::Pool& pool = pools.retain(id);
      if (!std::exchange(pool.is_mem_pool, true)) pool.is_native = is_native;
    });
  }

  void releasePool(DeviceIndex index, MempoolId_t id) override {
    if (is_forked_) return;
    Gpu& gpu = gpus_.open(index);
    if (gpu.with_pools([id](PrivatePools& pools) { return pools.release(id); }) == 0)
      gpu.native_pools().release(id);
  }

  int getPoolUseCount(DeviceIndex index, MempoolId_t id) override {
    return gpus_.open(index).with_pools([id](PrivatePools& pools) { return pools.use_count(id); });
  }

  void setUseOnOOM(DeviceIndex index, MempoolId_t id, bool lends) override {
    gpus_.open(index).with_pools([&](PrivatePools& pools) {
      if (pools.has(id)) pools.at(id).lends = lends;
    });
  }

  void setNoSplit(DeviceIndex index, MempoolId_t id) override {
    Gpu& gpu = gpus_.open(index);
    gpu.native_pools().forbid_splits(id);
    gpu.with_pools([id](PrivatePools& pools) { pools.at(id).is_native = true; });
  }

  void beginAllocateToPool(DeviceIndex index, MempoolId_t id, Routes::Filter filter) override {
    gpus_.open(index).begin_route(id, std::move(filter));
  }

  void endAllocateToPool(DeviceIndex index, MempoolId_t id) override {
    gpus_.open(index).end_route(id);
  }

  // Routes has heard of a capture by now, in time to make room for it.
#ifdef SNUGFIT_TORCH_HAS_markCaptureBegin
  void markCaptureBegin(DeviceIndex index) override { native_.markCaptureBegin(index); }
  void markCaptureEnd(DeviceIndex index) override { native_.markCaptureEnd(index); }
#endif
#ifdef SNUGFIT_TORCH_HAS_isCaptureContext
  bool isCaptureContext(DeviceIndex index) override { return native_.isCaptureContext(index); }
#endif

  bool checkPoolLiveAllocations(DeviceIndex index, MempoolId_t id,
                                const std::unordered_set<void*>& expected) override {
    std::unordered_set<void*> live;
    for (const Gpu::Block& block : gpus_.open(index).blocks_in(id)) live.insert(block.address);
    return live == expected;
  }

  std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex index,
                                                              MempoolId_t id) override {
    return std::make_shared<Checkpoint>(gpus_.open(index), id);
  }

  caching::CheckpointDelta setCheckpointPoolState(
      DeviceIndex index, std::shared_ptr<caching::AllocatorState> state) override {
    const auto* const checkpoint = dynamic_cast<const Checkpoint*>(state.get());
    TORCH_CHECK(checkpoint != nullptr, "snugfit: the checkpoint is another allocator's");
    return checkpoint->restore([index](void* address) { return own(address, index); });
  }

 private:
  static void release(void* pointer) {
    if (pointer != nullptr && !installed->is_forked_) installed->gpus_.free(pointer);
  }

  static c10::DataPtr own(void* pointer, DeviceIndex index) {
    return {pointer, pointer, &release, c10::Device(c10::kCUDA, index)};
  }

  bool caches() const {
    static const bool never = c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING") == true;
    return caches_ && !never;
  }

  void* take(Gpu& gpu, const Gpu::Block& block) {
    // As PyTorch does before it grows, or a sender would keep all that it has ever sent.
    if (sharing_.has_sent() && gpu.accounts().idle_bytes() < block.bytes)
      Gpu::run_free_memory_callbacks();
    const Result<void*> placed = gpu.place(block);
    if (placed || !is_out_of_memory(placed.error())) return checked(placed);
    if (void* const borrowed = borrow(gpu, block)) return borrowed;
    refusals_.refuse(gpu, block, placed.error());
  }

  /// A last resort: a free block of a MemPool that is to be used on a shortage. Null if none fits.
  static void* borrow(Gpu& gpu, Gpu::Block block) {
    if (block.pool != MempoolId_t() || block.source != Gpu::Source::kPool) return nullptr;
    const auto lenders = [&](bool is_native) {
      return gpu.with_pools([&](PrivatePools& pools) {
        return pools.ids_where([&](const PrivatePools::Pool& pool) {
          return pool.lends && pool.uses > 0 && pool.sleeps_with == 0 &&
                 pool.is_native == is_native;
        });
      });
    };
    for (const bool is_native : {false, true}) {
      block.source = is_native ? Gpu::Source::kNative : Gpu::Source::kPool;
      for (const MempoolId_t& id : lenders(is_native)) {
        const bool may_have_room =
            is_native ? gpu.native_pools().has_room(id, block.bytes, block.handle())
                      : bool(gpu.stack().pool);
        if (!may_have_room) continue;
        block.pool = id;
        if (const Result<void*> placed = gpu.place(block)) return *placed;
      }
    }
    return nullptr;
  }

  CUDAAllocator& native_;
  std::atomic<bool> initialized_{false};
  std::atomic<bool> caches_{true};
  bool is_forked_ = false;
  History history_;
  Gpus gpus_;
  Refusals refusals_{history_};
  TensorSharing sharing_;
};

}  // namespace snugfit::hooks
