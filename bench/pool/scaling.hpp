#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/host.hpp"
#include "pool/simulated_pool.hpp"

namespace snugfit::bench {

/// One run of a scaling case: its pool, the CPU time of its phases and a count of its refusals.
class Trial {
 public:
  Trial(std::string mode, bool at_limit) : mode_(std::move(mode)), at_limit_(at_limit) {}

  /// Makes the pool, for a case that holds `needed_bytes` at most.
  void open(std::size_t needed_bytes);
  BfcAllocator& pool() { return *pool_->allocator; }
  SimulatedDevice& device() { return *pool_->device; }
  Stream create_stream() { return check(Stream::create(pool_->device)); }
  StreamRef name(const Stream& stream) const { return name_in_mode(mode_, stream); }

  /// Null, and counted, if the pool runs out.
  void* allocate(std::size_t bytes, const AllocationOptions& options = {});
  void free(void* block, const StreamRef& stream = {}) { check(pool().deallocate(block, stream)); }

  /// Times `count` steps, each of which gets its number.
  void phase(const char* name, std::size_t count, const std::function<void(std::size_t)>& step);
  /// A phase that takes the spare memory as one large block and as small ones by turns. At the
  /// limit the two cannot both be held, so each turn sends the pool looking for idle memory.
  void squeeze(std::size_t turns);

  /// Times the pool's destruction, and prints every figure.
  void finish();

 private:
  std::string mode_;
  bool at_limit_;
  std::optional<SimulatedPool> pool_;
  Figures phases_;
  std::size_t refused_ = 0;
};

/// Does work in proportion to `count`, among that many of something.
using ScalingCase = void (*)(Trial& trial, std::size_t count);

const std::map<std::string, ScalingCase>& scaling_cases();

}  // namespace snugfit::bench
