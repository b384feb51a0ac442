// Keeps the set of segments that PyTorch's NCCL process group would have registered, by its rules.

#include <c10/cuda/CUDACachingAllocator.h>

#include <map>

namespace {

namespace caching = c10::cuda::CUDACachingAllocator;

std::map<std::size_t, std::size_t> registered;
c10::MempoolId_t watched_pool;

void hear(const caching::TraceEntry& entry) {
  if (entry.action_ == caching::TraceEntry::SEGMENT_FREE) registered.erase(entry.addr_);
  if (entry.action_ != caching::TraceEntry::SEGMENT_ALLOC) return;
  if (watched_pool == c10::MempoolId_t() || watched_pool == entry.mempool_)
    registered[entry.addr_] = entry.size_;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

/// Pool 0 stands for all memory. Returns null, or the error.
const char* register_pool(unsigned long long pool) try {
  watched_pool = {0, pool};
  caching::attachAllocatorTraceTracker(hear);
  for (const caching::SegmentInfo& segment : caching::snapshot(watched_pool).segments) {
    TORCH_CHECK(segment.registration_counter >= 0);
    registered[segment.address] = segment.total_size;
  }
  return nullptr;
} catch (const c10::Error& error) {
  static std::string message;
  return (message = error.msg()).c_str();
}

std::size_t registered_bytes() {
  std::size_t sum = 0;
  for (const auto& [address, bytes] : registered) sum += bytes;
  return sum;
}

bool is_registered(std::size_t address, std::size_t bytes) {
  auto segment = registered.upper_bound(address);
  return segment-- != registered.begin() && address + bytes <= segment->first + segment->second;
}
}
#pragma GCC visibility pop
