// snugfit as users get it: the public, thread-safe interface of the shared library.
#include <vector>

#include "pool/simulated_pool.hpp"

namespace snugfit::bench {
namespace {

class SnugfitAdapter {
 public:
  explicit SnugfitAdapter(const Setup& setup) : pool_(setup.limit_bytes) {
    for (std::uint32_t index = 0; index < setup.streams; ++index) {
      const Stream& stream = streams_.emplace_back(check(Stream::create(pool_.device)));
      names_.push_back(setup.mode == "bare" ? StreamRef::bare(stream.native()) : stream);
    }
  }

  void* allocate(std::size_t bytes, std::uint32_t stream) {
    const Result<void*> block = pool_.allocator->allocate(bytes, {.stream = names_[stream]});
    if (block) return *block;
    if (block.error().code() != ErrorCode::kOutOfMemory) fail(block.error());
    return nullptr;
  }
  void deallocate(void* block, std::uint32_t stream) {
    check(pool_.allocator->deallocate(block, names_[stream]));
  }
  DriverUse driver_use() const { return pool_.driver_use(); }

 private:
  SimulatedPool pool_;
  std::vector<Stream> streams_;
  std::vector<StreamRef> names_;
};

}  // namespace

std::unique_ptr<Contender> make_contender(const Setup& setup) {
  require_mode(setup, {"stream", "bare"});
  return std::make_unique<Replayed<SnugfitAdapter>>(setup);
}

bool contender_is_global() { return false; }

}  // namespace snugfit::bench
