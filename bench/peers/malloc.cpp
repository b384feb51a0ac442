// malloc under a std::mutex: the yardstick for how long a thread may wait for a lock.
#include <cstdlib>
#include <mutex>

#include "harness/contender.hpp"
#include "harness/worker.hpp"

namespace snugfit::bench {
namespace {

class MallocAdapter {
 public:
  void* allocate(std::size_t bytes, std::uint32_t /*stream*/) {
    const std::lock_guard lock(mutex_);
    return std::malloc(bytes);
  }
  void deallocate(void* block, std::uint32_t /*stream*/) {
    const std::lock_guard lock(mutex_);
    std::free(block);
  }
  DriverUse driver_use() const { return {}; }

 private:
  std::mutex mutex_;
};

}  // namespace

std::unique_ptr<Contender> make_contender(const Setup& setup) {
  require_mode(setup, {"mutex"});
  return std::make_unique<Replayed<MallocAdapter>>();
}

bool contender_is_global() { return false; }

std::vector<Command> own_commands() { return {}; }

}  // namespace snugfit::bench
