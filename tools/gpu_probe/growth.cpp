// The growth benchmark, under a limit that leaves most of the card alone.
#include "driver.hpp"
#include "figures.hpp"
#include "growth/growing_caches.hpp"
#include "parts.hpp"

namespace gpu_probe {

bool race_growth(const Input& input) {
  using namespace snugfit;
  const std::size_t limit = std::min(kGiB, must(input.device->free_bytes()) / 4);
  for (const std::size_t caches : bench::kCacheCounts) {
    for (const auto& figures : bench::race_growing_caches(input.device, limit, caches)) {
      Row("Growing caches")
          .add("caches", caches)
          .add("way", figures.way)
          .add("limit, MiB", limit / kMiB)
          .add("reached, %", 100 * figures.share_reached)
          .add("all reach, MiB", figures.common_bytes / kMiB)
          .add("copied, MiB", figures.copied_bytes / kMiB)
          .add("driver calls", figures.driver_calls)
          .add("ms", figures.milliseconds)
          .add("time over in place", figures.time_ratio)
          .print();
    }
  }
  const bench::WarmResize warm = bench::time_warm_resize(input.device, limit);
  Row("A resize that needs no new page")
      .add("ns", warm.nanoseconds)
      .add("over an allocation and its free", warm.ratio)
      .print();
  return true;
}

}  // namespace gpu_probe
