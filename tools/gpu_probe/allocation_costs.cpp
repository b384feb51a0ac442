// The time of an allocation and a free, on the pool and on the driver's own allocators.
#include <cmath>
#include <functional>
#include <limits>
#include <span>
#include <utility>

#include "driver.hpp"
#include "figures.hpp"
#include "parts.hpp"
#include "snugfit/bfc_allocator.hpp"
#include "snugfit/trace_file.hpp"

namespace gpu_probe {
namespace {

using namespace snugfit;

struct Contender {
  const char* name;
  std::function<void*(std::size_t)> allocate;
  std::function<void(void*)> free;
};

/// Every contender runs the same loops on one stream.
class Race {
 public:
  Race(const Trace& trace, const Stream& stream)
      : trace_(trace),
        events_(trace.events().first(std::min(trace.events().size(), kMostEvents))),
        stream_(stream),
        scale_(std::min(1.0, static_cast<double>(std::min(free_bytes() / 2, kMostLiveBytes)) /
                                 static_cast<double>(trace.peak_live_bytes()))) {}

  void run(const Contender& contender) const {
    time_trace(contender);
    for (const std::size_t bytes : {std::size_t{512}, kMiB, 64 * kMiB}) {
      time_one_size(contender, bytes);
    }
  }

 private:
  // cuMemAlloc could take minutes over a whole trace.
  static constexpr std::size_t kMostEvents = 10'000;
  static constexpr std::size_t kMostLiveBytes = 8 * kGiB;

  std::size_t free_bytes() const { return must(stream_.device()->free_bytes()); }

  void time_one_size(const Contender& contender, std::size_t bytes) const {
    std::vector<void*> blocks(16);
    std::vector<double> allocations;
    std::vector<double> frees;
    for (int round = 0; round < 31; ++round) {
      allocations.push_back(seconds_of([&] {
        for (void*& block : blocks) block = contender.allocate(bytes);
      }));
      frees.push_back(
          seconds_of([&] { std::ranges::for_each(blocks, std::cref(contender.free)); }));
      must(stream_.synchronize());
    }
    const double to_nanoseconds = 1e9 / static_cast<double>(blocks.size());
    Row("Nanoseconds a call, warm")
        .add("allocator", contender.name)
        .add("bytes", bytes)
        .add("allocation", median(allocations) * to_nanoseconds)
        .add("free", median(frees) * to_nanoseconds)
        .print();
  }

  void time_trace(const Contender& contender) const {
    const std::size_t free_before = free_bytes();
    std::size_t free_after = 0;
    std::vector<void*> blocks(trace_.blocks().size());
    Row row("Nanoseconds an event of a trace");
    row.add("allocator", contender.name).add("events", events_.size());
    for (const char* pass : {"first pass", "second pass"}) {
      const double seconds = seconds_of([&] { play(contender, blocks); });
      row.add(pass, seconds * 1e9 / static_cast<double>(events_.size()));
      free_after = std::min(free_bytes(), free_before);
      for (void*& block : blocks) {
        if (block != nullptr) contender.free(std::exchange(block, nullptr));
      }
      must(stream_.synchronize());
    }
    row.add("MiB held at the end", (free_before - free_after) / kMiB).print();
  }

  void play(const Contender& contender, std::vector<void*>& blocks) const {
    for (const TraceEvent& event : events_) {
      if (event.op != TraceOp::kAlloc && event.op != TraceOp::kFree) continue;
      void*& block = blocks[event.block];
      const auto bytes = static_cast<std::size_t>(
          std::ceil(static_cast<double>(trace_.blocks()[event.block].bytes) * scale_));
      if (bytes == 0) continue;
      if (event.op == TraceOp::kAlloc) block = contender.allocate(bytes);
      if (event.op == TraceOp::kFree) contender.free(std::exchange(block, nullptr));
    }
    must(stream_.synchronize());
  }

  const Trace& trace_;
  std::span<const TraceEvent> events_;
  const Stream& stream_;
  double scale_;
};

void race_the_driver(const Race& race, CUdevice gpu, CUstream stream) {
  CUdeviceptr address = 0;
  race.run({"cuMemAlloc",
            [&](std::size_t bytes) {
              MUST(cuMemAlloc, &address, bytes);
              return reinterpret_cast<void*>(address);
            },
            [](void* block) { MUST(cuMemFree, address_of(block)); }});

  // By default the driver's pool sheds its cache at every synchronisation. The pool, and so this
  // setting, belongs to the process.
  CUmemoryPool pool = nullptr;
  cuuint64_t keep_all = std::numeric_limits<cuuint64_t>::max();
  MUST(cuDeviceGetDefaultMemPool, &pool, gpu);
  MUST(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all);
  race.run({"cuMemAllocAsync",
            [&](std::size_t bytes) {
              MUST(cuMemAllocAsync, &address, bytes, stream);
              return reinterpret_cast<void*>(address);
            },
            [&](void* block) { MUST(cuMemFreeAsync, address_of(block), stream); }});
  MUST(cuMemPoolTrimTo, pool, 0);
}

}  // namespace

bool time_allocations(const Input& input) {
  const Trace trace = must(read_trace(input.file));
  if (trace.peak_live_bytes() == 0) throw std::runtime_error("the trace allocates nothing");
  const Stream stream = must(Stream::create(input.device));
  const Race race(trace, stream);
  const auto race_a_pool = [&](const char* name, const StreamRef& on, Captures captures) {
    const auto pool = must(BfcAllocator::create(input.device, {.captures = captures}));
    race.run({name, [&](std::size_t bytes) { return must(pool->allocate(bytes, {.stream = on})); },
              [&](void* block) { must(pool->deallocate(block, on)); }});
  };
  race_a_pool("snugfit", stream, Captures::kDetected);
  race_a_pool("snugfit, captures=announced", stream, Captures::kAnnounced);
  race_a_pool("snugfit, bare handle", StreamRef::bare(stream.native()), Captures::kDetected);
  race_the_driver(race, input.device->info().ordinal, handle_of(stream));
  return true;
}

}  // namespace gpu_probe
