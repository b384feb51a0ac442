// TensorFlow's BFC allocator, growing or preallocated. It ignores streams.
#include <xla/tsl/framework/bfc_allocator.h>

#include "harness/contender.hpp"
#include "harness/worker.hpp"
#include "peers/mock_memory.hpp"
#include "snugfit/bytes.hpp"

namespace snugfit::bench {
namespace {

class MockSubAllocator final : public tsl::SubAllocator {
 public:
  explicit MockSubAllocator(MockMemory& memory) : SubAllocator({}, {}), memory_(memory) {}

  void* Alloc(std::size_t /*alignment*/, std::size_t bytes, std::size_t* received) override {
    *received = bytes;
    return reinterpret_cast<void*>(memory_.take(bytes));
  }
  void Free(void* address, std::size_t /*bytes*/) override {
    memory_.give_back(reinterpret_cast<std::uintptr_t>(address));
  }
  /// As for TensorFlow's own GPU memory.
  bool SupportsCoalescing() const override { return false; }

 private:
  MockMemory& memory_;
};

class BfcAdapter {
 public:
  // TensorFlow's GPU wrapper turns garbage collection on too.
  explicit BfcAdapter(const Setup& setup)
      : memory_(setup.limit_bytes),
        allocator_(std::make_unique<MockSubAllocator>(memory_), setup.limit_bytes, "bfc",
                   {.allow_growth = setup.mode == "grow", .garbage_collection = true}) {
    attributes_.retry_on_failure = false;
  }

  void* allocate(std::size_t bytes, std::uint32_t /*stream*/) {
    return allocator_.AllocateRaw(kMinAlignment, bytes, attributes_);
  }
  void deallocate(void* block, std::uint32_t /*stream*/) { allocator_.DeallocateRaw(block); }
  DriverUse driver_use() const { return memory_.use(); }

 private:
  MockMemory memory_;
  tsl::BFCAllocator allocator_;
  tsl::AllocationAttributes attributes_;
};

}  // namespace

std::unique_ptr<Contender> make_contender(const Setup& setup) {
  require_mode(setup, {"grow", "preallocate"});
  return std::make_unique<Replayed<BfcAdapter>>(setup);
}

bool contender_is_global() { return false; }

std::vector<Command> own_commands() { return {}; }

}  // namespace snugfit::bench
