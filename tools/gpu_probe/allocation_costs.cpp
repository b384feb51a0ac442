// The time of an allocation and a free, on the pool and on the driver's own allocators.
#include <algorithm>
#include <limits>
#include <vector>

#include "driver.hpp"
#include "figures.hpp"
#include "harness/allocator_adapter.hpp"
#include "harness/clock.hpp"
#include "harness/player.hpp"
#include "parts.hpp"
#include "snugfit/bfc_allocator.hpp"

namespace gpu_probe {
namespace {

using namespace snugfit;
using bench::Contender;
using bench::Player;
using bench::Replayed;
using bench::wall_nanoseconds_of;
using bench::Workload;

struct PlainAdapter {
  void* allocate(std::size_t bytes, std::uint32_t /*stream*/) {
    CUdeviceptr address = 0;
    MUST(cuMemAlloc, &address, bytes);
    return reinterpret_cast<void*>(address);
  }
  void deallocate(void* block, std::uint32_t /*stream*/) { MUST(cuMemFree, address_of(block)); }
  bench::DriverUse driver_use() const { return {}; }
};

class AsyncAdapter {
 public:
  explicit AsyncAdapter(CUstream stream) : stream_(stream) {}

  void* allocate(std::size_t bytes, std::uint32_t /*stream*/) {
    CUdeviceptr address = 0;
    MUST(cuMemAllocAsync, &address, bytes, stream_);
    return reinterpret_cast<void*>(address);
  }
  void deallocate(void* block, std::uint32_t /*stream*/) {
    MUST(cuMemFreeAsync, address_of(block), stream_);
  }
  bench::DriverUse driver_use() const { return {}; }

 private:
  CUstream stream_;
};

/// Every contender runs the same workloads on one stream.
class Race {
 public:
  Race(const std::string& trace, const Stream& stream)
      : trace_(Workload::from_trace(trace, kMostEvents)), stream_(stream) {
    trace_.scale_to_peak(std::min({trace_.peak_live_bytes(), free_bytes() / 2, kMostLiveBytes}));
    trace_.move_to_stream(0);
  }

  void run(const char* name, Contender&& contender) const {
    time_trace(name, contender);
    for (const std::size_t bytes : {std::size_t{512}, kMiB, 64 * kMiB}) {
      time_one_size(name, contender, bytes);
    }
  }

 private:
  // cuMemAlloc could take minutes over a whole trace.
  static constexpr std::size_t kMostEvents = 10'000;
  static constexpr std::size_t kMostLiveBytes = 8 * kGiB;
  static constexpr std::uint32_t kBatchBlocks = 16;

  std::size_t free_bytes() const { return must(stream_.device()->free_bytes()); }

  void time_one_size(const char* name, Contender& contender, std::size_t bytes) const {
    Player player(Workload::batch(kBatchBlocks, bytes));
    const auto time = [&](std::span<const bench::Operation> operations) {
      return wall_nanoseconds_of([&] { player.play(contender, operations); }) / kBatchBlocks;
    };
    std::vector<double> allocations;
    std::vector<double> frees;
    for (int round = 0; round < 31; ++round) {
      allocations.push_back(time(player.workload.before_closing()));
      frees.push_back(time(player.workload.closing()));
      must(stream_.synchronize());
    }
    Row("Nanoseconds a call, warm")
        .add("allocator", name)
        .add("bytes", bytes)
        .add("allocation", median(allocations))
        .add("free", median(frees))
        .print();
  }

  void time_trace(const char* name, Contender& contender) const {
    const std::size_t free_before = free_bytes();
    std::size_t free_after = 0;
    Player player(trace_);
    const auto events = player.workload.before_closing();
    Row row("Nanoseconds an event of a trace");
    row.add("allocator", name).add("events", events.size());
    for (const char* pass : {"first pass", "second pass"}) {
      const double nanoseconds = wall_nanoseconds_of([&] {
        player.play(contender, events);
        must(stream_.synchronize());
      });
      row.add(pass, nanoseconds / static_cast<double>(events.size()));
      free_after = std::min(free_bytes(), free_before);
      player.play(contender, player.workload.closing());
      must(stream_.synchronize());
    }
    row.add("MiB held at the end", (free_before - free_after) / kMiB).print();
  }

  Workload trace_;
  const Stream& stream_;
};

void race_the_driver(const Race& race, CUdevice gpu, CUstream stream) {
  race.run("cuMemAlloc", Replayed<PlainAdapter>());

  // By default the driver's pool sheds its cache at every synchronisation. The pool, and so this
  // setting, belongs to the process.
  CUmemoryPool pool = nullptr;
  cuuint64_t keep_all = std::numeric_limits<cuuint64_t>::max();
  MUST(cuDeviceGetDefaultMemPool, &pool, gpu);
  MUST(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all);
  race.run("cuMemAllocAsync", Replayed<AsyncAdapter>(stream));
  MUST(cuMemPoolTrimTo, pool, 0);
}

}  // namespace

bool time_allocations(const Input& input) {
  const Stream stream = must(Stream::create(input.device));
  const Race race(input.trace, stream);
  const auto race_a_pool = [&](const char* name, const StreamRef& on, Captures captures) {
    const auto pool = must(BfcAllocator::create(input.device, {.captures = captures}));
    race.run(name, Replayed<bench::AllocatorAdapter>(pool, std::vector{on}));
  };
  race_a_pool("snugfit", stream, Captures::kDetected);
  race_a_pool("snugfit, captures=announced", stream, Captures::kAnnounced);
  race_a_pool("snugfit, bare handle", StreamRef::bare(stream.native()), Captures::kDetected);
  race_the_driver(race, input.device->info().ordinal, handle_of(stream));
  return true;
}

}  // namespace gpu_probe
