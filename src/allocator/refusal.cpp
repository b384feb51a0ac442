#include "allocator/refusal.hpp"

#include <algorithm>

#include "core/status.hpp"

namespace snugfit::detail {

void HolderTally::add(const Tag& tag, std::size_t bytes) {
  Holder& holder = by_tag_[tag.id()];
  holder.tag = tag;
  holder.bytes += bytes;
  ++holder.blocks;
}

std::vector<Holder> HolderTally::largest_first() const {
  std::vector<Holder> holders;
  holders.reserve(by_tag_.size());
  for (const auto& entry : by_tag_) holders.push_back(entry.second);
  std::sort(holders.begin(), holders.end(), [](const Holder& left, const Holder& right) {
    return left.bytes != right.bytes ? left.bytes > right.bytes : left.tag.id() < right.tag.id();
  });
  return holders;
}

OutOfMemoryReport start_report(const Allocator& allocator, const Stats& stats,
                               std::size_t requested_bytes, const Refused& refused) {
  Device& device = *allocator.device();
  OutOfMemoryReport report;
  report.allocator = allocator.name();
  report.device = device.info().name;
  report.requested_bytes = requested_bytes;
  report.live_bytes = stats.live_bytes;
  report.held_bytes = stats.held_bytes;
  report.limit_bytes = stats.limit_bytes;
  report.largest_free_block = stats.largest_free_block;
  report.shared_bytes =
      std::max(allocator.budget()->used_bytes(), stats.held_bytes) - stats.held_bytes;
  report.driver_refused = refused.by_driver;
  report.device_total_bytes = device.info().total_bytes;
  if (const auto free = catching([&] { return device.free_bytes(); })) {
    report.device_free_bytes = *free;
  }
  return report;
}

OutOfMemoryCause find_cause(const OutOfMemoryReport& report, const Circumstances& circumstances) {
  const std::size_t demand = circumstances.demand_bytes;
  const std::size_t total = report.device_total_bytes;
  if (demand > report.limit_bytes || (total != 0 && demand > total)) {
    return OutOfMemoryCause::kTooMuchLiveData;
  }
  if (circumstances.refused.for_queued_work) return OutOfMemoryCause::kPendingFrees;
  std::size_t reach = report.limit_bytes - std::min(report.limit_bytes, report.shared_bytes);
  if (report.driver_refused) {
    // A driver that reports enough and still refuses has nothing to give.
    const std::size_t free = report.device_free_bytes.value_or(0);
    reach = std::min(reach, report.held_bytes + (free < report.requested_bytes ? free : 0));
  }
  if (demand > reach) return OutOfMemoryCause::kOutsideMemory;
  if (circumstances.refused.for_addresses) return OutOfMemoryCause::kAddressSpace;
  reach = round_down(reach, std::max<std::size_t>(circumstances.page_bytes, 1));
  const auto is_in_the_way = [&](std::size_t bytes) { return bytes > 0 && demand + bytes > reach; };
  if (is_in_the_way(report.graph_bytes)) return OutOfMemoryCause::kGraphMemory;
  if (is_in_the_way(circumstances.stuck_bytes)) return OutOfMemoryCause::kPendingFrees;
  return circumstances.own_waste;
}

}  // namespace snugfit::detail
