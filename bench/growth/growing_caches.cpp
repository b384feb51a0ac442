#include "growth/growing_caches.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

#include "harness/check.hpp"
#include "harness/clock.hpp"
#include "snugfit/adapter.hpp"
#include "snugfit/bfc_allocator.hpp"

namespace snugfit::bench {
namespace {

enum class Way { kInPlace, kFixedSteps, kDoubling };
constexpr std::array kWays = {Way::kInPlace, Way::kFixedSteps, Way::kDoubling};
constexpr std::array kWayNames = {"in place", "copy, fixed steps", "copy, doubling"};
constexpr int kTimedRounds = 3;

double median_sample(std::vector<double> samples) {
  const auto middle = samples.begin() + std::ssize(samples) / 2;
  std::nth_element(samples.begin(), middle, samples.end());
  return *middle;
}

/// A new pool, and the stream that all its work is on.
struct StreamedPool {
  StreamedPool(const std::shared_ptr<Device>& device, std::size_t limit_bytes)
      : pool(check(
            BfcAllocator::create(device, {.limit = {limit_bytes}, .keep_host_memory = true}))),
        stream(check(Stream::create(device))) {}

  const std::shared_ptr<Allocator> pool;
  const Stream stream;
  snugfit::AllocatorAdapter adapter{pool, stream, 0};
};

/// Token `n` goes to cache `n % count`.
class Caches {
 public:
  Caches(const std::shared_ptr<Device>& device, std::size_t limit_bytes, std::size_t count, Way way)
      : device_(*device),
        on_(device, limit_bytes),
        way_(way),
        step_bytes_(limit_bytes / kStepsInTheLimit / kTokenBytes * kTokenBytes) {
    const std::size_t max_bytes = way == Way::kInPlace ? 2 * limit_bytes : 0;
    while (buffers_.size() < count)
      buffers_.push_back(check(on_.adapter.allocate(0, 0, {.max_bytes = max_bytes})));
  }

  /// Stops early if the pool refuses, and returns when the device has finished.
  void grow_to(std::size_t tokens) {
    for (; tokens_ < tokens && make_room(); ++tokens_) {
      if (!device_.info().has_copies) continue;
      check(device_.fill(address_of(tokens_), value_of(tokens_), kTokenBytes, on_.stream.native()));
    }
    check(on_.stream.synchronize());
  }

  void check_bytes() {
    if (!device_.info().has_copies) return;
    std::size_t wrong = 0;
    for (std::size_t token = 0; token < tokens_; ++token) wrong += wrong_bytes_of(token);
    if (wrong > 0)
      throw std::runtime_error(std::to_string(wrong) + " bytes of the caches are wrong");
    check(device_.fill(address_of(0), 0, 1, on_.stream.native()));
    if (wrong_bytes_of(0) != 1) throw std::runtime_error("the check misses a byte that is wrong");
  }

  std::size_t tokens() const { return tokens_; }
  std::size_t copied_bytes() const { return copied_bytes_; }
  std::uint64_t driver_calls() const { return on_.pool->stats().driver_calls; }

 private:
  static std::uint8_t value_of(std::size_t token) { return 1 + token % 251; }
  static bool is_granted(const auto& result) {
    if (!result && result.error().code() != ErrorCode::kOutOfMemory) fail(result.error());
    return result.ok();
  }
  std::size_t offset_of(std::size_t token) const { return token / buffers_.size() * kTokenBytes; }
  std::byte* address_of(std::size_t token) const {
    return buffers_[token % buffers_.size()].data<std::byte>() + offset_of(token);
  }

  bool make_room() {
    OwningDeviceMemory& buffer = buffers_[tokens_ % buffers_.size()];
    const std::size_t used = offset_of(tokens_);
    if (way_ == Way::kInPlace) return is_granted(buffer.resize(used + kTokenBytes));
    if (used < buffer.size_bytes()) return true;

    const std::size_t more = way_ == Way::kDoubling ? std::max(used, step_bytes_) : step_bytes_;
    auto larger = on_.adapter.allocate(0, static_cast<std::int64_t>(used + more));
    if (!is_granted(larger)) return false;
    if (used > 0 && device_.info().has_copies) {
      check(device_.copy(larger->data(), buffer.data(), used, CopyKind::kDeviceToDevice,
                         on_.stream.native()));
    }
    copied_bytes_ += used;
    buffer = *std::move(larger);
    return true;
  }

  std::size_t wrong_bytes_of(std::size_t token) {
    read_back_.assign(kTokenBytes, 0);
    check(device_.copy(read_back_.data(), address_of(token), kTokenBytes, CopyKind::kDeviceToHost,
                       on_.stream.native()));
    check(on_.stream.synchronize());
    return kTokenBytes - std::ranges::count(read_back_, value_of(token));
  }

  Device& device_;
  StreamedPool on_;
  Way way_;
  std::size_t step_bytes_;
  std::vector<OwningDeviceMemory> buffers_;
  std::vector<std::uint8_t> read_back_;
  std::size_t tokens_ = 0;
  std::size_t copied_bytes_ = 0;
};

}  // namespace

std::vector<GrowthFigures> race_growing_caches(const std::shared_ptr<Device>& device,
                                               std::size_t limit_bytes, std::size_t caches) {
  const std::size_t least_bytes =
      std::max(kStepsInTheLimit * kTokenBytes, 2 * caches * device->info().page_bytes);
  if (limit_bytes < least_bytes)
    throw std::runtime_error("the limit must be at least " + format_bytes(least_bytes));
  // Or the device would refuse before the limit did, and the shares would be wrong.
  if (const Result<std::size_t> free = device->free_bytes(); free && *free < limit_bytes)
    throw std::runtime_error("the device has only " + format_bytes(*free) + " free");

  std::vector<GrowthFigures> figures;
  std::size_t common_tokens = SIZE_MAX;
  for (std::size_t way = 0; way < kWays.size(); ++way) {
    Caches grown(device, limit_bytes, caches, kWays[way]);
    grown.grow_to(SIZE_MAX);
    if (grown.tokens() == 0) throw std::runtime_error("the pool refused the first token");
    grown.check_bytes();
    common_tokens = std::min(common_tokens, grown.tokens());
    figures.push_back({kWayNames[way], static_cast<double>(grown.tokens() * kTokenBytes) /
                                           static_cast<double>(limit_bytes)});
  }

  // The ways take turns, so that all meet the same noise.
  std::array<std::vector<double>, kWays.size()> times;
  for (int round = 0; round < kTimedRounds; ++round) {
    for (std::size_t way = 0; way < kWays.size(); ++way) {
      Caches grown(device, limit_bytes, caches, kWays[way]);
      times[way].push_back(wall_nanoseconds_of([&] { grown.grow_to(common_tokens); }) / 1e6);
      if (grown.tokens() < common_tokens) throw std::runtime_error("a timed round ran out early");
      figures[way].copied_bytes = grown.copied_bytes();
      figures[way].driver_calls = grown.driver_calls();
    }
  }
  for (std::size_t way = 0; way < kWays.size(); ++way) {
    GrowthFigures& row = figures[way];
    row.common_bytes = common_tokens * kTokenBytes;
    row.milliseconds = median_sample(times[way]);
    row.time_ratio = row.milliseconds / figures[0].milliseconds;
    row.calls_ratio =
        static_cast<double>(row.driver_calls) / static_cast<double>(figures[0].driver_calls);
  }
  return figures;
}

WarmResize time_warm_resize(const std::shared_ptr<Device>& device, std::size_t limit_bytes) {
  constexpr int kPasses = 201;
  constexpr std::size_t kCallsInAPass = 500;
  StreamedPool on(device, limit_bytes);
  const std::size_t page = device->info().page_bytes;
  const std::size_t step = page / (kCallsInAPass + 1);
  OwningDeviceMemory cache = check(on.adapter.allocate(0, 0, {.max_bytes = page}));

  std::vector<double> times;
  std::vector<double> ratios;
  for (int pass = 0; pass < kPasses; ++pass) {
    const double pairs = nanoseconds_of([&] {
      for (std::size_t call = 0; call < kCallsInAPass; ++call)
        check(
            on.pool->deallocate(check(on.pool->allocate(step, {.stream = on.stream})), on.stream));
    });
    check(cache.resize(step));
    const std::uint64_t calls_before = on.pool->stats().driver_calls;
    const double resizes = nanoseconds_of([&] {
      for (std::size_t call = 0; call < kCallsInAPass; ++call)
        check(cache.resize(cache.size_bytes() + step));
    });
    if (on.pool->stats().driver_calls != calls_before)
      throw std::runtime_error("growth within a page asked the driver for memory");
    times.push_back(resizes / kCallsInAPass);
    ratios.push_back(resizes / pairs);
  }
  return {median_sample(times), median_sample(ratios)};
}

}  // namespace snugfit::bench
