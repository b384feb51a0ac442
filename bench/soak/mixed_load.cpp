#include "soak/mixed_load.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace snugfit::bench {
namespace {

constexpr std::size_t kLimitBytes = 8 * kGiB;
constexpr std::size_t kStreams = 4;
constexpr std::uint64_t kWorkOperations = 32;  ///< Between one unit of queued work and the next.
constexpr std::uint64_t kSceneOperations = 25'000;
constexpr std::uint64_t kOffStreamOneIn = 512;
constexpr std::size_t kRecentBlocks = 32;

/// From 10% of the limit to 90% and back.
std::size_t wanted_live_bytes(std::uint64_t operation) {
  constexpr std::uint64_t kCycle = MixedLoad::kCycleOperations;
  const std::uint64_t swell = std::min(operation % kCycle, kCycle - operation % kCycle);
  return kLimitBytes / 10 + kLimitBytes / 10 * 8 * swell / (kCycle / 2);
}

void require(bool condition, const char* otherwise) {
  if (!condition) throw std::runtime_error(otherwise);
}

}  // namespace

MixedLoad::MixedLoad() : pool_(kLimitBytes) {
  while (streams_.size() < kStreams) streams_.push_back(make_stream());
}

void MixedLoad::run(std::uint64_t operations) {
  for (const std::uint64_t end = operations_ + operations; operations_ < end; ++operations_) {
    if (operations_ % kSceneOperations == 0) change_scene();
    if (operations_ % kWorkOperations == 0) {
      Ticket& oldest = running_work_[operations_ / kWorkOperations % running_work_.size()];
      pool_.device->complete(oldest);
      oldest = check(pool_.device->queue_work(streams_[main_stream_].native()));
    }
    const bool lean_to_growth = live_bytes_ < wanted_live_bytes(operations_);
    if (live_.empty() || lean_to_growth != one_in(4)) {
      allocate();
    } else {
      free_one();
    }
  }
}

StreamRef MixedLoad::pick_stream() {
  if (!one_in(kOffStreamOneIn)) return streams_[main_stream_];
  const Stream& other = streams_[random_() % kStreams];
  if (one_in(4)) return {};
  return one_in(3) ? StreamRef::bare(other.native()) : other;
}

void MixedLoad::allocate() {
  const std::size_t bytes =
      one_in(16) ? draw_size(random_, kMiB, 128 * kMiB) : draw_size(random_, 1, kMiB);
  const std::size_t alignment = one_in(256) ? kMinAlignment << random_() % 9 : kMinAlignment;
  const Result<void*> block =
      pool_.allocator->allocate(bytes, {.alignment = alignment, .stream = pick_stream()});
  if (!block) {
    if (block.error().code() != ErrorCode::kOutOfMemory) fail(block.error());
    return;
  }
  if (one_in(kOffStreamOneIn))
    check(pool_.allocator->record_use(*block, streams_[random_() % kStreams]));
  live_.push_back({*block, bytes});
  live_bytes_ += bytes;
}

void MixedLoad::free_one() {
  const std::size_t reach = one_in(8) ? live_.size() : std::min(live_.size(), kRecentBlocks);
  std::swap(live_[live_.size() - 1 - random_() % reach], live_.back());
  check(pool_.allocator->deallocate(live_.back().address, pick_stream()));
  live_bytes_ -= live_.back().bytes;
  live_.pop_back();
}

void MixedLoad::change_scene() {
  streams_[random_() % kStreams] = make_stream();
  main_stream_ = random_() % kStreams;
  if (one_in(16)) check(pool_.allocator->trim());
}

Stream MixedLoad::make_stream() {
  ++streams_made_;
  return check(Stream::create(pool_.device));
}

void MixedLoad::audit() const {
  check(pool_.allocator->check_invariants());
  const Stats now = stats();
  require(now.live_bytes == live_bytes_ && now.live_blocks == live_.size(),
          "the pool's live figures are not the workload's");
  for (const std::string& violation : pool_.device->violations()) {
    throw std::runtime_error(violation);
  }
}

void MixedLoad::finish() {
  while (!live_.empty()) free_one();
  streams_.clear();
  check(pool_.allocator->trim({.wait = true}));
  audit();
  const SimulatedUsage left = pool_.device->usage();
  require(left.physical_bytes == 0, "memory is still held after the last free and a trim");
  require(left.streams == 0, "the device still has streams");
}

}  // namespace snugfit::bench
