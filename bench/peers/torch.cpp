// PyTorch's CUDA caching allocator, with or without expandable segments, on the mock runtime.
#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include "harness/contender.hpp"
#include "harness/worker.hpp"
#include "peers/mock_memory.hpp"

namespace snugfit::bench {
namespace {

class TorchAdapter {
 public:
  explicit TorchAdapter(const Setup& setup)
      : memory_(install_mock_cuda_device(setup.limit_bytes)),
        allocator_(*c10::cuda::CUDACachingAllocator::get()) {
    c10::CachingAllocator::setAllocatorSettings(
        setup.mode == "expandable" ? "expandable_segments:True" : "expandable_segments:False");
    allocator_.init(1);
  }

  void* allocate(std::size_t bytes, std::uint32_t stream) try {
    return allocator_.raw_alloc_with_stream(bytes, handle_of(stream));
  } catch (const c10::OutOfMemoryError&) {
    return nullptr;
  }
  void deallocate(void* block, std::uint32_t /*stream*/) { allocator_.raw_delete(block); }
  DriverUse driver_use() const { return memory_.use(); }

 private:
  /// Stream 0 is CUDA's default stream, and the rest avoid its other special values.
  static cudaStream_t handle_of(std::uintptr_t stream) {
    return reinterpret_cast<cudaStream_t>(stream * 256);
  }

  MockMemory& memory_;
  c10::cuda::CUDACachingAllocator::CUDAAllocator& allocator_;
};

}  // namespace

std::unique_ptr<Contender> make_contender(const Setup& setup) {
  require_mode(setup, {"default", "expandable"});
  return std::make_unique<Replayed<TorchAdapter>>(setup);
}

bool contender_is_global() { return true; }

std::vector<Command> own_commands() { return {}; }

}  // namespace snugfit::bench
