#include <algorithm>
#include <cmath>
#include <cstdio>
#include <functional>
#include <limits>
#include <vector>

#include "gpu_check.hpp"
#include "snugfit/bfc_allocator.hpp"
#include "snugfit/replay.hpp"
#include "snugfit/trace_file.hpp"

namespace gpu_check {
namespace {

using namespace snugfit;

// cuMemAlloc could take minutes over a whole trace.
constexpr std::size_t kMostEvents = 20'000;

struct Contender {
  const char* name;
  std::function<void*(std::size_t)> allocate;
  std::function<void(void*)> free;
};

CUdeviceptr to_device(void* block) { return reinterpret_cast<CUdeviceptr>(block); }

/// Every contender runs the same loop on one stream.
class Race {
 public:
  Race(const Trace& trace, double scale, const Stream& stream)
      : trace_(trace),
        events_(trace.events().first(std::min(trace.events().size(), kMostEvents))),
        scale_(scale),
        stream_(stream) {}

  std::size_t events() const { return events_.size(); }

  void run(const Contender& contender) const {
    const std::size_t free_before = must(stream_.device()->free_bytes());
    std::vector<void*> blocks(trace_.blocks().size());
    std::printf("%-16s", contender.name);
    for (const bool last : {false, true}) {
      const double seconds = seconds_of([&] { pass(contender, blocks); });
      std::printf(" %12.0f", seconds * 1e9 / static_cast<double>(events()));
      if (last) {
        const std::size_t free_after = std::min(must(stream_.device()->free_bytes()), free_before);
        std::printf(" %16s\n", format_bytes(free_before - free_after).c_str());
      }
      for (void*& block : blocks) {
        if (block != nullptr) contender.free(std::exchange(block, nullptr));
      }
      must(stream_.synchronize());
    }
  }

 private:
  void pass(const Contender& contender, std::vector<void*>& blocks) const {
    for (const TraceEvent& event : events_) {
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
  double scale_;
  const Stream& stream_;
};

void race_the_driver(const Race& race, CUdevice gpu, CUstream stream) {
  CUdeviceptr address = 0;
  race.run({"cuMemAlloc",
            [&](std::size_t bytes) {
              MUST(cuMemAlloc, &address, bytes);
              return reinterpret_cast<void*>(address);
            },
            [](void* block) { MUST(cuMemFree, to_device(block)); }});

  // By default the driver's pool sheds its cache at every synchronisation.
  CUmemoryPool pool = nullptr;
  cuuint64_t keep_all = std::numeric_limits<cuuint64_t>::max();
  MUST(cuDeviceGetDefaultMemPool, &pool, gpu);
  MUST(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all);
  race.run({"cuMemAllocAsync",
            [&](std::size_t bytes) {
              MUST(cuMemAllocAsync, &address, bytes, stream);
              return reinterpret_cast<void*>(address);
            },
            [&](void* block) { MUST(cuMemFreeAsync, to_device(block), stream); }});
  MUST(cuMemPoolTrimTo, pool, 0);
}

/// With so little room the pool must move pages, and each block's bytes are read back.
void verify_under_a_tight_limit(const std::shared_ptr<CudaDevice>& device, const Trace& trace) {
  constexpr std::size_t kPeak = 64 * kMiB;
  const auto pool = must(BfcAllocator::create(device, {.limit = {kPeak + kPeak / 2}}));
  const ReplayResult result = must(
      replay(trace, *pool,
             {.verify = true,
              .verify_contents = true,
              .scale = static_cast<double>(kPeak) / static_cast<double>(trace.peak_live_bytes()),
              .max_events = kMostEvents}));
  if (result.error) throw std::runtime_error(result.error->message());
  std::printf("Contents verified at %s live: %s held, %ju driver calls\n",
              format_bytes(result.peak_live_bytes).c_str(),
              format_bytes(result.peak_held_bytes).c_str(), std::uintmax_t{result.driver_calls});
}

}  // namespace

void compare_on_trace(const std::shared_ptr<CudaDevice>& device, const std::string& path) {
  const Trace trace = must(read_trace(path));
  if (trace.peak_live_bytes() == 0) throw std::runtime_error("the trace allocates nothing");
  verify_under_a_tight_limit(device, trace);

  const double room = static_cast<double>(must(device->free_bytes())) / 2;
  const double scale = std::min(1.0, room / static_cast<double>(trace.peak_live_bytes()));
  const Stream stream = must(Stream::create(device));
  const Race race(trace, scale, stream);
  std::printf("%s: %zu events, sizes times %.2f; ns an event\n%-16s %12s %12s %16s\n", path.c_str(),
              race.events(), scale, "allocator", "first pass", "second pass", "held at the end");
  for (const StreamRef on : {StreamRef(stream), StreamRef::bare(stream.native())}) {
    const auto pool = must(BfcAllocator::create(device));
    race.run({on.is_bare() ? "snugfit, bare" : "snugfit",
              [&](std::size_t bytes) { return must(pool->allocate(bytes, {.stream = on})); },
              [&](void* block) { must(pool->deallocate(block, on)); }});
  }
  race_the_driver(race, device->info().ordinal, static_cast<CUstream>(stream.native()));
}

}  // namespace gpu_check
