// What Python calls to put PyTorch's CUDA tensors on one pool for each GPU, and to steer them
// there. A function that can fail returns null, or the reason.

#include <pthread.h>

#include "torch_allocator.hpp"
#include "torch_sleep.hpp"

namespace snugfit::hooks {

#pragma GCC visibility push(default)
extern "C" {

const char* snugfit_install(OpenClient open) noexcept {
  return failure_of([open] {
    TORCH_CHECK(!caching::get()->initialized(),
                "CUDA has already started; install the hook before the first use of a GPU");
    TORCH_CHECK(caching::name() == "native", "PyTorch is set to use the '", caching::name(),
                "' CUDA allocator; remove that setting to use snugfit");
    CudaAllocator::installed = new CudaAllocator(open, *caching::get());
    pthread_atfork(nullptr, nullptr, [] { CudaAllocator::installed->note_fork(); });
    caching::allocator = CudaAllocator::installed;
    c10::SetAllocator(c10::kCUDA, CudaAllocator::installed, 1);
  });
}

const char* snugfit_expect_tensor(int device, const char* handle, std::size_t handle_bytes,
                                  const char* counter) noexcept {
  return failure_of([&] {
    CudaAllocator& allocator = *CudaAllocator::installed;
    allocator.sharing().expect(allocator.gpus().open(static_cast<DeviceIndex>(device)),
                               {handle, handle_bytes}, counter);
  });
}

void snugfit_stop_expecting() noexcept { TensorSharing::stop_expecting(); }

void snugfit_enter_group(SleepGroup group) noexcept { SleepGroups::entered = group; }

const char* snugfit_sleep(SleepGroup group, bool keep_contents) noexcept {
  return failure_of([&] {
    const SleepMode mode = keep_contents ? SleepMode::kKeepContents : SleepMode::kDiscardContents;
    check(Sleepers(CudaAllocator::installed->gpus().opened(), group).sleep(mode));
  });
}

const char* snugfit_wake(SleepGroup group, bool* is_short_of_memory) noexcept {
  return failure_of([&] {
    const Status woken = Sleepers(CudaAllocator::installed->gpus().opened(), group).wake();
    *is_short_of_memory = !woken && is_out_of_memory(woken.error());
    check(woken);
  });
}

void snugfit_is_asleep(SleepGroup group, bool* is_asleep) noexcept {
  *is_asleep = SleepGroups::is_asleep(group);
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace snugfit::hooks
