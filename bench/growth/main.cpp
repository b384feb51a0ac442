// Sets growth in place beside allocate-and-copy: bench_growth DEVICE [LIMIT].
#include <cinttypes>
#include <cstdio>

#include "growth/growing_caches.hpp"
#include "harness/check.hpp"
#include "harness/host.hpp"
#include "snugfit/config.hpp"

namespace snugfit::bench {
namespace {

void print_tables(const std::shared_ptr<Device>& device, std::size_t limit_bytes) {
  std::vector<std::pair<std::size_t, GrowthFigures>> rows;
  for (const std::size_t caches : kCacheCounts) {
    for (const GrowthFigures& row : race_growing_caches(device, limit_bytes, caches))
      rows.emplace_back(caches, row);
  }

  const DeviceInfo& info = device->info();
  std::printf("%s (%s), a limit of %s, tokens of %s.\n%s\n", info.name.c_str(),
              info.description.c_str(), format_bytes(limit_bytes).c_str(),
              format_bytes(kTokenBytes).c_str(),
              info.has_copies ? "Every byte was read back."
                              : "It moves no bytes: copies are counted, and take no time.");
  std::printf("Costs are those of growing to the size that all reach; x is over in place.\n\n");
  std::printf("%6s  %-18s %8s %11s %11s %13s %6s %9s %6s\n", "caches", "way", "reached",
              "all reach", "copied", "driver calls", "x", "ms", "x");
  for (const auto& [caches, row] : rows) {
    std::printf("%6zu  %-18s %7.1f%% %11s %11s %13" PRIu64 " %6.2f %9.1f %6.2f\n", caches, row.way,
                100 * row.share_reached, format_bytes(row.common_bytes).c_str(),
                format_bytes(row.copied_bytes).c_str(), row.driver_calls, row.calls_ratio,
                row.milliseconds, row.time_ratio);
  }
  const WarmResize warm = time_warm_resize(device, limit_bytes);
  std::printf("\nA resize that needs no new page: %.0f ns, %.2fx an allocation and its free.\n",
              warm.nanoseconds, warm.ratio);
}

}  // namespace
}  // namespace snugfit::bench

int main(int argc, char** argv) try {
  using namespace snugfit::bench;
  if (argc < 2 || argc > 3) {
    std::fprintf(stderr, "usage: %s DEVICE [LIMIT]\n", argv[0]);
    return 2;
  }
  const SecondThread idle;
  print_tables(check(snugfit::open_device(argv[1])),
               check(snugfit::parse_bytes(argc == 3 ? argv[2] : "1GiB")));
} catch (const std::exception& error) {
  return snugfit::bench::report_failure(error);
}
