#include "snugfit/cuda_allocators.hpp"

#include "core/status.hpp"
#include "snugfit/cuda_device.hpp"

namespace snugfit {
namespace {

template <typename Made>
Result<std::shared_ptr<Made>> make_on_gpu(int ordinal, const Limit& limit) noexcept {
  return detail::catching([&]() -> Result<std::shared_ptr<Made>> {
    const Result<std::shared_ptr<CudaDevice>> device = CudaDevice::open({.ordinal = ordinal});
    if (!device) return device.error();
    return Made::create(*device, {.limit = limit});
  });
}

}  // namespace

Result<std::shared_ptr<BfcAllocator>> make_cuda_pool(int ordinal, const Limit& limit) noexcept {
  return make_on_gpu<BfcAllocator>(ordinal, limit);
}

Result<std::shared_ptr<DirectAllocator>> make_cuda_direct_allocator(int ordinal,
                                                                    const Limit& limit) noexcept {
  return make_on_gpu<DirectAllocator>(ordinal, limit);
}

}  // namespace snugfit
