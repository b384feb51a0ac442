// What each mapping call costs, by the handle's size and by what else the GPU is doing.
#include <array>
#include <functional>
#include <thread>

#include "figures.hpp"
#include "work.hpp"

namespace gpu_probe {
namespace {

using snugfit::kMiB;
using namespace std::chrono_literals;

constexpr std::size_t kHandleSizes[] = {2 * kMiB,   8 * kMiB,   32 * kMiB,
                                        128 * kMiB, 512 * kMiB, 1024 * kMiB};
constexpr std::size_t kLargestHandle = std::end(kHandleSizes)[-1];
constexpr std::size_t kMostOtherMappings = 4096;
constexpr std::chrono::milliseconds kBusyTime = 50ms;

constexpr std::array kMappingCalls = {"create",       "map",         "set access", "map alias",
                                      "alias access", "unmap alias", "unmap",      "release"};
using Costs = std::array<double, kMappingCalls.size()>;
using Timer = std::function<double(const std::function<void()>& call)>;

/// The seconds of each call in the life of a handle that gets an alias.
Costs time_one_life(const Mapper& gpu, CUdeviceptr address, std::size_t bytes, const Timer& time) {
  const CUdeviceptr alias = address + kLargestHandle;
  CUmemGenericAllocationHandle handle = 0;
  return {time([&] { MUST(cuMemCreate, &handle, bytes, &gpu.properties, 0); }),
          time([&] { MUST(cuMemMap, address, bytes, 0, handle, 0); }),
          time([&] { MUST(cuMemSetAccess, address, bytes, &gpu.access, 1); }),
          time([&] { MUST(cuMemMap, alias, bytes, 0, handle, 0); }),
          time([&] { MUST(cuMemSetAccess, alias, bytes, &gpu.access, 1); }),
          time([&] { MUST(cuMemUnmap, alias, bytes); }),
          time([&] { MUST(cuMemUnmap, address, bytes); }),
          time([&] { MUST(cuMemRelease, handle); })};
}

class MappingBench {
 public:
  explicit MappingBench(const Input& input) : gpu_(*input.device), work_(make_work(input)) {}

  std::size_t page() const { return gpu_.page; }

  Costs idle(std::size_t bytes) const { return medians(15, bytes, seconds_of<Call>); }

  Costs busy(std::size_t bytes) const {
    return medians(3, bytes, [&](Call call) {
      work_->pause(kBusyTime, 0);
      std::this_thread::sleep_for(kBusyTime / 25);  // Until it has surely begun.
      const double seconds = seconds_of(call);
      MUST(cuStreamSynchronize, work_->handle(0));
      return seconds;
    });
  }

  /// In the same reservation, as a pool's would be.
  void add_mappings(std::size_t count) const {
    for (std::size_t index = 0; index < count; ++index) {
      gpu_.map_page(range_ + 2 * kLargestHandle + index * gpu_.page, gpu_.create_page());
    }
  }

 private:
  using Call = const std::function<void()>&;

  Costs medians(int rounds, std::size_t bytes, const Timer& time) const {
    std::array<std::vector<double>, kMappingCalls.size()> samples;
    for (int round = 0; round < rounds; ++round) {
      const Costs costs = time_one_life(gpu_, range_, bytes, time);
      for (std::size_t call = 0; call < costs.size(); ++call) samples[call].push_back(costs[call]);
    }
    Costs costs{};
    std::ranges::transform(samples, costs.begin(), median);
    return costs;
  }

  Mapper gpu_;
  std::unique_ptr<Work> work_;
  CUdeviceptr range_ = gpu_.reserve(2 * kLargestHandle + kMostOtherMappings * gpu_.page);
};

Row row_of(const std::string& condition, std::size_t bytes, const Costs& costs) {
  Row row("Microseconds a mapping call");
  row.add("GPU", condition).add("MiB", bytes / kMiB);
  for (std::size_t call = 0; call < costs.size(); ++call) {
    row.add(kMappingCalls[call], costs[call] * 1e6);
  }
  return row;
}

std::string calls_that_blocked(const Costs& idle, const Costs& busy) {
  std::string names;
  for (std::size_t call = 0; call < idle.size(); ++call) {
    if (std::chrono::duration<double>(busy[call] - idle[call]) < kBusyTime / 2) continue;
    names += (names.empty() ? "" : ", ") + std::string(kMappingCalls[call]);
  }
  return names.empty() ? "none" : names;
}

}  // namespace

bool time_mapping(const Input& input) {
  const MappingBench bench(input);
  const std::size_t room = must(input.device->free_bytes()) / 2;
  std::vector<std::size_t> sizes;
  std::ranges::copy_if(kHandleSizes, std::back_inserter(sizes), [&](std::size_t bytes) {
    return bytes % bench.page() == 0 && bytes <= room / 2;
  });

  for (const std::size_t bytes : sizes) {
    const Costs idle = bench.idle(bytes);
    row_of("idle", bytes, idle).print();
    const Costs busy = bench.busy(bytes);
    row_of(input.kernel.empty() ? "in a host function" : "running a kernel", bytes, busy)
        .add("blocked", calls_that_blocked(idle, busy))
        .print();
  }
  const std::size_t others = std::min(kMostOtherMappings, room / bench.page());
  bench.add_mappings(others);
  for (const std::size_t bytes : sizes) {
    row_of(std::to_string(others) + " mappings", bytes, bench.idle(bytes)).print();
  }
  return !sizes.empty();
}

}  // namespace gpu_probe
