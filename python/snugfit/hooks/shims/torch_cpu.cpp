// Puts PyTorch's CPU tensors on the host pool.

#include <c10/core/CPUAllocator.h>

#include "client.hpp"
#include "torch_errors.hpp"

namespace snugfit::hooks {
namespace {

Client* client = nullptr;
c10::Allocator* previous = nullptr;

void release(void* pointer) {
  if (pointer == nullptr) return;
  c10::profiledCPUMemoryReporter().Delete(pointer);
  // Raw blocks, such as oneDNN's, are freed through whichever allocator is current by then.
  if (!client->deallocate(pointer)) previous->raw_deallocate(pointer);
}

class CpuAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    const Result<void*> block = client->allocate(bytes);
    if (!block && is_out_of_memory(block.error())) {
      c10::profiledCPUMemoryReporter().OutOfMemory(bytes);
      // Batch-size finders look for these first words.
      C10_THROW_ERROR(OutOfMemoryError,
                      c10::str("DefaultCPUAllocator: can't allocate memory: you tried to allocate ",
                               bytes, " bytes.\nsnugfit: ", block.error().message()));
    }
    void* const pointer = checked(block);
    c10::DataPtr owner(pointer, pointer, &release, c10::Device(c10::kCPU));
    c10::profiledCPUMemoryReporter().New(pointer, bytes);
    return owner;
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

extern "C" [[gnu::visibility("default")]] const char* snugfit_install(OpenClient open) noexcept {
  return failure_of([open] {
    client = checked(open("torch", "host"));
    previous = c10::GetCPUAllocator();
    auto* const allocator = new CpuAllocator;  // Tensors outlive every static destructor.
    c10::SetCPUAllocator(allocator);
    TORCH_CHECK(c10::GetCPUAllocator() == allocator,
                "another library has replaced PyTorch's CPU allocator; use only one of the two");
  });
}

}  // namespace snugfit::hooks
