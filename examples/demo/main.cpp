// Replays a fine-tuning run on a device that barely holds it, once and then twice over, and
// computes in pooled host memory. Every claim it prints is checked, and the exit status is 1 if one
// is untrue.

#include <cinttypes>
#include <cstdio>
#include <memory_resource>
#include <stdexcept>
#include <string>
#include <vector>

#include "snugfit/host_device.hpp"
#include "snugfit/memory_resource.hpp"
#include "snugfit/replay.hpp"
#include "snugfit/trace_file.hpp"

namespace {

using snugfit::format_bytes;
using snugfit::ReplayResult;

constexpr double kLimitOverLive = 1.02;

template <typename T>
T take(snugfit::Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message());
  return *std::move(result);
}

void require(bool holds, const std::string& claim) {
  if (!holds) throw std::runtime_error("it is not true that " + claim);
}

void print_indented(const std::string& text) {
  std::printf("   ");
  for (const char letter : text) std::printf(letter == '\n' ? "%c   " : "%c", letter);
  std::printf("\n");
}

void print_figures(const ReplayResult& run) {
  std::printf("   peak live         %s\n", format_bytes(run.peak_live_bytes).c_str());
  std::printf("   peak held         %s (%.3fx live)\n", format_bytes(run.peak_held_bytes).c_str(),
              static_cast<double>(run.peak_held_bytes) / static_cast<double>(run.peak_live_bytes));
  std::printf("   driver calls      %" PRIu64 "\n", run.driver_calls);
  std::printf("   ns per operation  %.0f (replay loop and simulated driver included)\n",
              run.seconds * 1e9 / static_cast<double>(run.events));
}

void print_passes(const char* label, const ReplayResult& run) {
  std::printf("   %-17s %6" PRIu64 "  %6" PRIu64 "\n", label, run.driver_calls_by_pass.at(0),
              run.driver_calls_by_pass.at(1));
}

void repeat_with_and_without_views(const snugfit::Trace& trace, std::size_t limit) {
  const auto two_passes = [&](bool views) {
    ReplayResult run = take(simulate(
        trace, limit, {.pool = {.views = views}, .replay = {.verify = true, .passes = 2}}));
    require(run.completed && run.peak_held_bytes <= limit, "two passes complete within the limit");
    return run;
  };
  const ReplayResult viewing = two_passes(true);
  const ReplayResult moving = two_passes(false);
  require(viewing.driver_calls_by_pass.at(1) == 0, "the second pass makes no driver call");
  require(moving.driver_calls_by_pass.at(1) > 0, "without views the second pass calls the driver");
  std::printf(
      "\n3. At the same limit, a second pass makes no driver call, unless views are off:\n");
  std::printf("   driver calls      pass 1  pass 2\n");
  print_passes("default", viewing);
  print_passes("views=off", moving);
}

void replay_under_a_tight_limit() {
  const snugfit::Trace trace =
      take(snugfit::read_trace(SNUGFIT_TRACES_DIR "/llama-finetune-varlen.csv"));
  const auto limit =
      static_cast<std::size_t>(static_cast<double>(trace.peak_live_bytes()) * kLimitOverLive);
  std::printf("llama-finetune-varlen: %zu events, with at most %s live.\n", trace.events().size(),
              format_bytes(trace.peak_live_bytes()).c_str());
  std::printf("Replayed on the simulated device (no GPU), limited to %s: %.2fx the live bytes.\n",
              format_bytes(limit).c_str(), kLimitOverLive);

  const ReplayResult classic =
      take(simulate(trace, limit, {.pool = {.mode = snugfit::PoolMode::kRegions}}));
  require(classic.error && classic.error->report() != nullptr,
          "classic regions run out of memory and say why");
  std::printf("\n1. Classic regions run out of memory after %zu events:\n", classic.failed_event);
  print_indented(classic.error->message());

  const ReplayResult timed = take(simulate(trace, limit));
  const ReplayResult verified = take(simulate(trace, limit, {.replay = {.verify = true}}));
  require(timed.completed && verified.completed, "the default pool completes");
  require(timed.peak_held_bytes <= limit, "the default pool keeps to the limit");
  std::printf("\n2. The default pool completes, and a second, checked replay finds no overlap:\n");
  print_figures(timed);

  repeat_with_and_without_views(trace, limit);
}

/// A square matrix of integers modulo 2^32, so that results can be compared exactly.
class Matrix {
 public:
  Matrix(std::size_t size, std::pmr::memory_resource* memory)
      : size_(size), cells_(size * size, memory) {}

  std::uint32_t& at(std::size_t row, std::size_t column) { return cells_[row * size_ + column]; }

  Matrix squared() {
    Matrix product(size_, cells_.get_allocator().resource());
    for (std::size_t row = 0; row < size_; ++row) {
      for (std::size_t inner = 0; inner < size_; ++inner) {
        const std::uint32_t factor = at(row, inner);
        for (std::size_t column = 0; column < size_; ++column) {
          product.at(row, column) += factor * at(inner, column);
        }
      }
    }
    return product;
  }

 private:
  std::size_t size_;
  std::pmr::vector<std::uint32_t> cells_;
};

/// Raises the adjacency matrix of a ring to the power 2^squarings. Cell (a, b) then counts the
/// walks of that length from a to b, which stepping round the ring counts another way.
bool counts_walks_correctly(std::size_t nodes, int squarings, std::pmr::memory_resource* memory) {
  Matrix walks(nodes, memory);
  for (std::size_t node = 0; node < nodes; ++node) {
    walks.at(node, (node + 1) % nodes) = walks.at((node + 1) % nodes, node) = 1;
  }
  for (int round = 0; round < squarings; ++round) walks = walks.squared();

  std::vector<std::uint32_t> expected(nodes);
  expected[0] = 1;
  for (int step = 0; step < 1 << squarings; ++step) {
    const std::vector<std::uint32_t> before = expected;
    for (std::size_t node = 0; node < nodes; ++node) {
      expected[node] = before[(node + 1) % nodes] + before[(node + nodes - 1) % nodes];
    }
  }
  for (std::size_t from = 0; from < nodes; ++from) {
    for (std::size_t distance = 0; distance < nodes; ++distance) {
      if (walks.at(from, (from + distance) % nodes) != expected[distance]) return false;
    }
  }
  return true;
}

void compute_in_host_memory() {
  const auto pool = take(snugfit::BfcAllocator::create(take(snugfit::HostDevice::create())));
  snugfit::MemoryResource memory = take(snugfit::MemoryResource::create(pool));
  for (const std::size_t nodes : {61, 193, 127}) {
    require(counts_walks_correctly(nodes, 10, &memory), "the computation matches its reference");
  }
  const snugfit::Stats stats = pool->stats();
  require(stats.allocation_count > 0 && stats.live_bytes == 0,
          "the matrices came from the pool and went back to it");
  std::printf("\n4. Matrix powers computed in pooled host memory match a plain reference:\n");
  std::printf("   %" PRIu64 " allocations, peak live %s, peak held %s\n", stats.allocation_count,
              format_bytes(stats.peak_live_bytes).c_str(),
              format_bytes(stats.peak_held_bytes).c_str());
}

}  // namespace

int main() {
  try {
    replay_under_a_tight_limit();
    compute_in_host_memory();
    return 0;
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "The demo failed: %s\n", failure.what());
    return 1;
  }
}
