// What a full pool takes to answer a runtime's questions, as its live blocks grow in number.
#include <algorithm>
#include <array>
#include <cstdio>
#include <stdexcept>
#include <vector>

#include "harness/check.hpp"
#include "harness/clock.hpp"
#include "harness/host.hpp"
#include "snugfit/bfc_allocator.hpp"
#include "snugfit/simulated_device.hpp"

namespace snugfit::bench {
namespace {

constexpr std::array<std::size_t, 3> kLiveBlocks = {1'000, 100'000, 500'000};
constexpr std::size_t kSpareBytes = 64 * kMiB;
constexpr int kPasses = 5;
constexpr double kPassMicroseconds = 200;

/// What became of every second block.
enum class Holes { kNone, kFree, kUnderQueuedWork };

struct Layout {
  const char* name;
  std::size_t block_bytes;
  Holes holes;
};

// A hole of 3 MiB may contain a whole page, and the smaller ones cannot.
constexpr Layout kLayouts[] = {
    {"64 KiB blocks, packed", 64 * kKiB, Holes::kNone},
    {"64 KiB blocks, every second freed", 64 * kKiB, Holes::kFree},
    {"3 MiB blocks, packed", 3 * kMiB, Holes::kNone},
    {"3 MiB blocks, every second freed", 3 * kMiB, Holes::kFree},
    {"1.5 MiB blocks, every second freed", 1536 * kKiB, Holes::kFree},
    {"1.5 MiB blocks, every second freed on a busy stream", 1536 * kKiB, Holes::kUnderQueuedWork}};

struct FullPool {
  FullPool(const Layout& layout, std::size_t live_blocks) {
    std::vector<void*> blocks(layout.holes == Holes::kNone ? live_blocks : 2 * live_blocks);
    const std::size_t limit = blocks.size() * layout.block_bytes + kSpareBytes;
    const auto device = check(SimulatedDevice::create({.capacity_bytes = 2 * limit}));
    pool = check(BfcAllocator::create(device, {.limit = {limit}}));
    streams.push_back(check(Stream::create(device)));
    if (layout.holes == Holes::kUnderQueuedWork) streams.push_back(check(Stream::create(device)));
    const Stream& owner = streams.front();
    const Tag tag("cache");
    for (void*& block : blocks)
      block = check(pool->allocate(layout.block_bytes, {.stream = owner, .tag = tag}));
    if (layout.holes == Holes::kUnderQueuedWork) check(device->queue_work(owner.native()));
    for (std::size_t index = 0; layout.holes != Holes::kNone && index < blocks.size(); index += 2)
      check(pool->deallocate(blocks[index], owner));
    bytes_not_live = limit - live_blocks * layout.block_bytes;
  }

  void refuse(std::size_t bytes) const {
    const Result<void*> block = pool->allocate(bytes, {.stream = streams.back(), .optional = true});
    if (block) throw std::runtime_error("a request that should be refused was served");
    if (block.error().code() != ErrorCode::kOutOfMemory) fail(block.error());
  }

  std::shared_ptr<Allocator> pool;
  std::vector<Stream> streams;  ///< The first has the blocks, and the last asks.
  std::size_t bytes_not_live = 0;
};

struct Question {
  const char* name;
  bool needs_holes;
  void (*ask)(const FullPool&);
};

constexpr Question kQuestions[] = {
    {"refusal, too much is live", false,
     [](const FullPool& full) { full.refuse(full.bytes_not_live + kMiB); }},
    {"refusal, the live bytes would fit", true,
     [](const FullPool& full) { full.refuse(full.bytes_not_live - 4 * kMiB); }},
    {"holders()", false, [](const FullPool& full) { check(full.pool->holders()); }},
    {"available_bytes()", false, [](const FullPool& full) { (void)full.pool->available_bytes(); }}};

double microseconds_a_call(const Question& question, const FullPool& full, int calls) {
  const double nanoseconds = nanoseconds_of([&] {
    for (int call = 0; call < calls; ++call) question.ask(full);
  });
  return nanoseconds / 1000 / calls;
}

/// The first call is shown apart, since it pays for any work that the frees put off.
void print_row(const Question& question, const std::vector<FullPool>& pools) {
  const double first = microseconds_a_call(question, pools.back(), 1);
  std::vector<double> medians;
  std::printf("  %-34s", question.name);
  for (const FullPool& full : pools) {
    std::array<double, kPasses> times{};
    int calls = 1;
    for (double& time : times) {
      time = microseconds_a_call(question, full, calls);
      calls = 1 + static_cast<int>(kPassMicroseconds / std::max(time, 0.1));
    }
    std::ranges::sort(times);
    std::printf(" %10.1f", medians.emplace_back(times[kPasses / 2]));
  }
  std::printf(" %8.1f %11.0f\n", medians.back() / medians.front(), first);
}

void print_table() {
  std::printf(
      "Microseconds a call on the simulated device, by the number of live blocks. x is the\n"
      "most blocks over the fewest, and the first call is among the most.\n\n%36s",
      "");
  for (const std::size_t blocks : kLiveBlocks) std::printf(" %10zu", blocks);
  std::printf(" %8s %11s\n", "x", "first call");
  for (const Layout& layout : kLayouts) {
    std::vector<FullPool> pools;
    pools.reserve(kLiveBlocks.size());
    for (const std::size_t blocks : kLiveBlocks) pools.emplace_back(layout, blocks);
    std::printf("%s\n", layout.name);
    for (const Question& question : kQuestions) {
      if (layout.holes != Holes::kNone || !question.needs_holes) print_row(question, pools);
    }
  }
}

}  // namespace
}  // namespace snugfit::bench

int main() try {
  const snugfit::bench::SecondThread idle;
  snugfit::bench::print_table();
} catch (const std::exception& error) {
  return snugfit::bench::report_failure(error);
}
