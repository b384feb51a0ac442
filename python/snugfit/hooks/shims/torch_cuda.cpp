// Puts PyTorch's CUDA tensors on one pool for each GPU, by implementing its whole allocator
// interface: the two functions of its pluggable allocator cannot give statistics or graphs.

#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDAGuard.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <string>

#include "torch_gpu.hpp"

namespace snugfit::hooks {
namespace {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;

OpenClient open_client = nullptr;
std::array<std::atomic<Gpu*>, C10_COMPILE_TIME_MAX_GPUS> gpus{};
bool forked = false;

/// Null until the GPU is used: opening one makes a context there, which costs it memory.
Gpu* find_gpu(DeviceIndex index) {
  TORCH_CHECK(index >= 0 && index < c10::cuda::device_count(), "Invalid device argument ",
              static_cast<int>(index));
  return gpus[index];
}

Gpu& open_gpu(DeviceIndex index) {
  if (Gpu* const gpu = find_gpu(index)) return *gpu;
  static std::mutex opening;
  const std::lock_guard lock(opening);
  if (gpus[index] == nullptr) {
    gpus[index] = new Gpu(index, *checked(open_client("torch", "cuda:" + std::to_string(index))));
  }
  return *gpus[index];
}

void release(void* pointer) {
  // A forked child cannot use CUDA, and may have inherited a held lock.
  if (pointer == nullptr || forked) return;
  if (const auto* const sanitizer = c10::impl::GPUTrace::get_trace()) [[unlikely]] {
    (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, reinterpret_cast<uintptr_t>(pointer));
  }
  for (Gpu* const gpu : gpus) {
    if (gpu != nullptr && gpu->free(pointer)) return;
  }
  TORCH_CHECK(false, "invalid device pointer: ", pointer);
}

c10::DataPtr own(void* pointer, DeviceIndex index) {
  return {pointer, pointer, &release, c10::Device(c10::kCUDA, index)};
}

/// The live blocks of a private pool. torch.compile returns to one before it records a graph that
/// follows a replay, because replays allocate nothing and so leave the books behind.
struct Checkpoint final : caching::AllocatorState {
  MempoolId_t pool;
  std::vector<Gpu::Block> blocks;
};

class CudaAllocator final : public caching::CUDAAllocator {
 public:
  std::string name() override { return "snugfit"; }
  void init(int /*device_count*/) override { initialized_ = true; }
  bool initialized() override { return initialized_; }
  bool isEnabled() const override { return true; }
  void enable(bool value) override {
    if (!value) unsupported("turning caching off", "set SNUGFIT_CONF=allocator=direct instead");
  }

  // Blocks.

  c10::DataPtr allocate(std::size_t bytes) override {
    return own(raw_alloc(bytes), c10::cuda::current_device());
  }

  void* raw_alloc(std::size_t bytes) override {
    if (bytes == 0) return nullptr;
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    return take(stream.device_index(), bytes, open_gpu(stream.device_index()).stream_of(stream));
  }

  void* raw_alloc_with_stream(std::size_t bytes, cudaStream_t stream) override {
    if (bytes == 0) return nullptr;
    const DeviceIndex index = c10::cuda::current_device();
    return take(index, bytes, open_gpu(index).stream_of(stream));
  }

  void raw_delete(void* pointer) override { release(pointer); }
  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& block, c10::cuda::CUDAStream stream) override {
    // Memory from DLPack or from a graph's replay has another owner.
    if (block.get() == nullptr || block.get_deleter() != &release) return;
    open_gpu(block.device().index())
        .record_use(block.get(), open_gpu(stream.device_index()), stream);
  }

  void emptyCache(MempoolId_t /*pool*/) override {
    if (forked) return;
    for (Gpu* const gpu : gpus) {
      if (gpu != nullptr) gpu->empty_cache();
    }
  }

  // Copies.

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
    // Open devices reach each other's mapped memory; the runtime's call covers plain regions.
    open_gpu(index);
    open_gpu(peer);
    const c10::cuda::CUDAGuard current(index);
    const cudaError_t result = cudaDeviceEnablePeerAccess(peer, 0);
    if (result == cudaErrorPeerAccessAlreadyEnabled) {
      static_cast<void>(cudaGetLastError());
    } else {
      C10_CUDA_CHECK(result);
    }
  }

  // Limits and statistics.

  double getMemoryFraction(DeviceIndex index) override {
    const Gpu* const gpu = find_gpu(index);
    return gpu != nullptr ? gpu->fraction() : 1.0;
  }

  void setMemoryFraction(double fraction, DeviceIndex index) override {
    TORCH_CHECK(fraction >= 0 && fraction <= 1, "the memory fraction ", fraction,
                " is not between 0 and 1");
    open_gpu(index).set_fraction(fraction);
  }

  void cacheInfo(DeviceIndex index, std::size_t* largest) override {
    *largest = open_gpu(index).available_bytes();
  }

  caching::DeviceStats getDeviceStats(DeviceIndex index) override {
    Gpu* const gpu = find_gpu(index);
    return gpu != nullptr ? gpu->statistics().read() : caching::DeviceStats();
  }

  void resetAccumulatedStats(DeviceIndex index) override {
    if (Gpu* const gpu = find_gpu(index)) gpu->statistics().reset_accumulated();
  }

  void resetPeakStats(DeviceIndex index) override {
    if (Gpu* const gpu = find_gpu(index)) gpu->statistics().reset_peaks();
  }

  caching::SnapshotInfo snapshot(MempoolId_t pool, bool /*include_traces*/) override {
    caching::SnapshotInfo snapshot{};
    snapshot.device_traces.resize(c10::cuda::device_count());
    for (Gpu* const gpu : gpus) {
      if (gpu == nullptr) continue;
      for (SegmentInfo& segment : gpu->segments()) {
        if (pool != MempoolId_t() && pool != segment.owner_private_pool_id) continue;
        snapshot.segments.push_back(std::move(segment));
      }
    }
    return snapshot;
  }

  std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex) override {
    return {};
  }

  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    const std::lock_guard lock(observers_mutex_);
    observers_.push_back(std::move(observer));
  }

  // Overrides only in later releases. It watches a policy of PyTorch's own allocator.
  // NOLINTNEXTLINE(modernize-use-override)
  void attachOomRejectionObserver(std::function<void(int64_t, size_t, size_t, size_t)>) {}

  // Private pools and graphs.

  void createOrIncrefPool(DeviceIndex index, MempoolId_t id,
                          std::shared_ptr<CUDAAllocator> source) override {
    if (source) unsupported("a MemPool with an allocator of its own", "run without snugfit");
    open_gpu(index).with_pools([id](PrivatePools& pools) { pools.retain(id); });
  }

  void releasePool(DeviceIndex index, MempoolId_t id) override {
    if (!forked) open_gpu(index).with_pools([id](PrivatePools& pools) { pools.release(id); });
  }

  int getPoolUseCount(DeviceIndex index, MempoolId_t id) override {
    return open_gpu(index).with_pools([id](PrivatePools& pools) { return pools.use_count(id); });
  }

  // Idle pages leave any pool that no graph was captured into, whatever this says.
  void setUseOnOOM(DeviceIndex, MempoolId_t, bool) override {}

  void setNoSplit(DeviceIndex, MempoolId_t) override {
    unsupported("MemPool(no_split=True)", "leave the argument out");
  }

  void beginAllocateToPool(DeviceIndex index, MempoolId_t id,
                           PrivatePools::Filter filter) override {
    Gpu& gpu = open_gpu(index);
    gpu.release_unused_pools();
    const StreamRef current = gpu.stream_of(c10::cuda::getCurrentCUDAStream(index));
    gpu.with_pools([&](PrivatePools& pools) { pools.begin_route(id, std::move(filter), current); });
  }

  void endAllocateToPool(DeviceIndex index, MempoolId_t id) override {
    open_gpu(index).with_pools([id](PrivatePools& pools) { pools.end_route(id); });
  }

  bool checkPoolLiveAllocations(DeviceIndex index, MempoolId_t id,
                                const std::unordered_set<void*>& expected) override {
    std::unordered_set<void*> live;
    for (const Gpu::Block& block : open_gpu(index).blocks_in(id)) live.insert(block.address);
    return live == expected;
  }

  std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex index,
                                                              MempoolId_t id) override {
    TORCH_CHECK(getPoolUseCount(index, id) > 0, "snugfit: no such private pool to checkpoint");
    auto checkpoint = std::make_shared<Checkpoint>();
    checkpoint->pool = id;
    checkpoint->blocks = open_gpu(index).blocks_in(id);
    return checkpoint;
  }

  caching::CheckpointDelta setCheckpointPoolState(
      DeviceIndex index, std::shared_ptr<caching::AllocatorState> state) override {
    const auto* const checkpoint = dynamic_cast<const Checkpoint*>(state.get());
    TORCH_CHECK(checkpoint != nullptr && getPoolUseCount(index, checkpoint->pool) > 0,
                "snugfit: the checkpoint's private pool is gone");
    Gpu& gpu = open_gpu(index);
    caching::CheckpointDelta delta;
    for (const Gpu::Block& block : gpu.blocks_in(checkpoint->pool)) {
      delta.ptrs_freed.push_back(block.address);
      gpu.free(block.address);
    }
    for (const Gpu::Block& block : checkpoint->blocks) {
      delta.dataptrs_allocd.push_back(own(checked(gpu.place(block)), index));
    }
    return delta;
  }

  // What is not offered.

  bool isHistoryEnabled() override { return false; }

  void recordHistory(bool enabled, caching::CreateContextFn, std::size_t, caching::RecordContext,
                     bool, const std::vector<std::string>&) override {
    if (enabled) unsupported("PyTorch's memory history", "record with snugfit run --trace FILE");
  }

  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker) override {
    unsupported("trackers of segments, which would register addresses whose pages change",
                "unset TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK, or run without snugfit");
  }

  void* getBaseAllocation(void*, std::size_t*) override { refuse_sharing(); }
  caching::ShareableHandle shareIpcHandle(void*) override { refuse_sharing(); }
  std::shared_ptr<void> getIpcDevPtr(std::string) override { refuse_sharing(); }

 private:
  [[noreturn]] static void refuse_sharing() {
    unsupported("sharing CUDA tensors between processes",
                "send the tensor through the CPU, or run without snugfit");
  }

  void* take(DeviceIndex index, std::size_t bytes, const StreamRef& stream) {
    const Result<void*> block = open_gpu(index).allocate(bytes, stream);
    if (!block && is_out_of_memory(block.error())) refuse(index, bytes, block.error());
    void* const pointer = checked(block);
    if (const auto* const sanitizer = c10::impl::GPUTrace::get_trace()) [[unlikely]] {
      (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, reinterpret_cast<uintptr_t>(pointer));
    }
    return pointer;
  }

  [[noreturn]] void refuse(DeviceIndex index, std::size_t bytes, const Error& error) {
    Gpu& gpu = open_gpu(index);
    const Statistics::Totals totals = gpu.statistics().refused();
    c10::reportOutOfMemoryToProfiler(static_cast<std::int64_t>(bytes), totals.allocated_bytes,
                                     totals.reserved_bytes, c10::Device(c10::kCUDA, index));
    std::unique_lock lock(observers_mutex_);
    const auto observers = observers_;  // They run Python, which may allocate.
    lock.unlock();
    const OutOfMemoryReport* const report = error.report();
    const std::size_t free_bytes = report != nullptr ? report->device_free_bytes.value_or(0) : 0;
    for (const auto& observer : observers) {
      observer(index, bytes, gpu.device().info().total_bytes, free_bytes);
    }
    // Batch-size finders look for the first sentence.
    C10_THROW_ERROR(OutOfMemoryError,
                    c10::str("CUDA out of memory. Tried to allocate ", format_bytes(bytes),
                             ".\nsnugfit: ", error.message()));
  }

  std::atomic<bool> initialized_{false};
  std::mutex observers_mutex_;
  std::vector<caching::OutOfMemoryObserver> observers_;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] const char* snugfit_install(OpenClient open) noexcept {
  return failure_of([open] {
    TORCH_CHECK(!caching::get()->initialized(),
                "CUDA has already started; install the hook before the first use of a GPU");
    TORCH_CHECK(caching::name() == "native", "PyTorch is set to use the '", caching::name(),
                "' CUDA allocator; remove that setting to use snugfit");
    open_client = open;
    pthread_atfork(nullptr, nullptr, [] { forked = caching::get()->initialized(); });
    auto* const allocator = new CudaAllocator;  // Tensors outlive every static destructor.
    caching::allocator = allocator;
    c10::SetAllocator(c10::kCUDA, allocator, 1);
  });
}

}  // namespace snugfit::hooks
