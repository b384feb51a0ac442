// Vulkan Memory Allocator's virtual block: placement alone, with no lock, driver or stream. It
// frees by handle, and is compiled into this file so that its calls can be inlined.
#define VMA_IMPLEMENTATION
#define VMA_STATIC_VULKAN_FUNCTIONS 0
#define VMA_DYNAMIC_VULKAN_FUNCTIONS 0
#include <vma/vk_mem_alloc.h>

#include <stdexcept>

#include "harness/contender.hpp"
#include "harness/worker.hpp"
#include "snugfit/bytes.hpp"

namespace snugfit::bench {
namespace {

class VmaAdapter {
 public:
  explicit VmaAdapter(const Setup& setup) : bytes_(setup.limit_bytes) {
    const VmaVirtualBlockCreateInfo options{.size = bytes_};
    if (vmaCreateVirtualBlock(&options, &block_) != VK_SUCCESS) {
      throw std::runtime_error("cannot make a virtual block");
    }
  }
  ~VmaAdapter() {
    vmaClearVirtualBlock(block_);
    vmaDestroyVirtualBlock(block_);
  }

  void* allocate(std::size_t bytes, std::uint32_t /*stream*/) {
    // Rounded sizes keep every offset aligned, and spare VMA a free block for each padding.
    const VmaVirtualAllocationCreateInfo request{
        .size = (bytes + kMinAlignment - 1) / kMinAlignment * kMinAlignment,
        .flags = VMA_VIRTUAL_ALLOCATION_CREATE_STRATEGY_MIN_MEMORY_BIT};
    VmaVirtualAllocation handle = nullptr;
    VkDeviceSize offset = 0;
    return vmaVirtualAllocate(block_, &request, &handle, &offset) == VK_SUCCESS ? handle : nullptr;
  }
  void deallocate(void* handle, std::uint32_t /*stream*/) {
    vmaVirtualFree(block_, static_cast<VmaVirtualAllocation>(handle));
  }
  DriverUse driver_use() const { return {.peak_held_bytes = bytes_}; }

 private:
  std::size_t bytes_;
  VmaVirtualBlock block_ = nullptr;
};

}  // namespace

std::unique_ptr<Contender> make_contender(const Setup& setup) {
  require_mode(setup, {"min-memory"});
  return std::make_unique<Replayed<VmaAdapter>>(setup);
}

bool contender_is_global() { return false; }

std::vector<Command> own_commands() { return {}; }

}  // namespace snugfit::bench
