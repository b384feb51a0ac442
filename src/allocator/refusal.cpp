#include "allocator/refusal.hpp"

#include <algorithm>

#include "allocator/automatic_limit.hpp"
#include "allocator/request.hpp"
#include "allocator/sharing/exports.hpp"
#include "core/status.hpp"

namespace snugfit::detail {
namespace {

using Cause = OutOfMemoryCause;

/// A driver's context and its libraries take this much of a device that is the program's alone.
std::size_t context_bytes(const OutOfMemoryReport& report) {
  return std::min(kGiB, report.device_total_bytes / 10);
}

bool has_too_much_alive(const OutOfMemoryReport& report, std::size_t demand) {
  const std::size_t total = report.device_total_bytes;
  if (total != 0 && demand > total) return true;
  if (!report.limit_is_automatic && demand > report.limit_bytes) return true;
  std::size_t alone = report.room_bytes;
  for (const Tenant& other : report.neighbours) alone += other.held_bytes;
  return report.device_is_short && demand > alone && report.outside_bytes <= context_bytes(report);
}

Cause cause_of(const OutOfMemoryReport& report, const Circumstances& circumstances,
               std::size_t needed, std::size_t stuck) {
  const Refused& refused = circumstances.refused;
  const std::size_t demand = report.live_bytes + report.padding_bytes + report.padded_bytes;
  if (has_too_much_alive(report, demand)) return Cause::kTooMuchLiveData;
  if (report.largest_allocation_bytes != 0) return Cause::kLargestAllocation;
  if (demand > report.room_bytes) return Cause::kOutsideMemory;
  // Plain memory takes new addresses, and a few more to align them.
  const bool is_past_quota = report.driver_refused && report.page_bytes == 0 &&
                             report.address_quota_bytes.value_or(SIZE_MAX) < needed + 2 * kMiB;
  if (refused.for_addresses || is_past_quota) return Cause::kAddressSpace;
  if (report.driver_refused && report.device_free_bytes.value_or(0) >= needed)
    return Cause::kDriverRefusal;
  const std::size_t shortfall = report.shortfall_bytes;
  const bool a_wait_would_do =
      refused.fits_in_place || (refused.for_queued_work && shortfall <= stuck);
  if (a_wait_would_do && report.pending_bytes > 0) return Cause::kPendingFrees;
  if (shortfall == 0)
    return report.driver_refused ? Cause::kDriverRefusal : Cause::kTooMuchLiveData;

  // The easiest to mend of those that would be enough alone, or else the largest.
  const std::pair<Cause, std::size_t> obstacles[] = {
      {Cause::kPendingFrees, stuck},
      {Cause::kGraphMemory, report.graph_bytes},
      {circumstances.own_waste, report.pinned_bytes + needed - report.padded_bytes}};
  const auto bearing = [&](const auto& obstacle) { return std::min(obstacle.second, shortfall); };
  return std::ranges::max_element(obstacles, {}, bearing)->first;
}

}  // namespace

Tenant tenant_of(const OutOfMemoryReport& report) {
  return {report.allocator,    report.held_bytes,    report.live_bytes,  report.padding_bytes,
          report.pinned_bytes, report.pending_bytes, report.graph_bytes, report.holders};
}

void set_tenant(OutOfMemoryReport& report, Tenant own) {
  report.held_bytes = own.held_bytes;
  report.live_bytes = own.live_bytes;
  report.padding_bytes = own.padding_bytes;
  report.pinned_bytes = own.pinned_bytes;
  report.pending_bytes = own.pending_bytes;
  report.graph_bytes = own.graph_bytes;
  report.holders = std::move(own.holders);
}

OutOfMemoryReport start_report(const Allocator& allocator, Tenant own, const Refused& refused) {
  Device& device = *allocator.device();
  const Budget& budget = *allocator.budget();
  OutOfMemoryReport report;
  set_tenant(report, std::move(own));
  report.allocator = allocator.name();
  report.device = device.info().name;
  report.driver_refused = refused.by_driver;
  report.imported_bytes = exports().bytes_kept_for_importers(budget);
  report.bytes_at_hand = refused.bytes_at_hand;
  report.device_total_bytes = device.info().total_bytes;
  report.address_quota_bytes = address_quota_left(device);
  if (const auto free = catching([&] { return device.free_bytes(); }))
    report.device_free_bytes = *free;

  const std::size_t used = budget.used_bytes();
  const std::size_t free =
      report.device_free_bytes.value_or(minus(report.device_total_bytes, used));
  report.shared_bytes = minus(used, report.held_bytes);
  report.limit_is_automatic =
      AutomaticLimit::of(budget) != nullptr && used + free <= budget.ceiling_bytes();
  report.limit_bytes = report.limit_is_automatic ? used + free : budget.ceiling_bytes();
  report.room_bytes = minus(report.limit_bytes, report.shared_bytes);

  report.device_is_short =
      refused.by_driver || report.limit_is_automatic ||
      report.limit_bytes > cap_to_device_size(device, report.limit_bytes) ||
      report.device_free_bytes.value_or(SIZE_MAX) < minus(report.limit_bytes, used);
  Neighbours neighbours = neighbours_of(allocator, report.device_is_short);
  report.neighbours = std::move(neighbours.tenants);
  if (report.device_is_short && (report.device_free_bytes || report.device_total_bytes != 0)) {
    const std::size_t ours = report.held_bytes + neighbours.on_the_device;
    const std::size_t left =
        report.device_free_bytes.value_or(minus(report.device_total_bytes, ours));
    report.room_bytes = std::min(report.room_bytes, report.held_bytes + left);
    report.outside_bytes = minus(report.device_total_bytes, ours + left);
  }
  return report;
}

void find_cause(OutOfMemoryReport& report, const Circumstances& circumstances) {
  const std::size_t needed = round_up(minus(report.padded_bytes, report.bytes_at_hand),
                                      std::max<std::size_t>(report.page_bytes, 1));
  if (report.page_bytes == 0 && is_past_largest_allocation(circumstances.device, needed))
    report.largest_allocation_bytes = circumstances.device.info().largest_allocation_bytes;
  const std::size_t fixed =
      report.live_bytes + report.padding_bytes + report.pinned_bytes + report.graph_bytes;
  const std::size_t waiting =
      circumstances.refused.for_queued_work ? report.pending_bytes : circumstances.stuck_bytes;
  const std::size_t stuck = std::min(waiting, minus(report.held_bytes, fixed));
  report.shortfall_bytes = minus(fixed + stuck + needed, report.room_bytes);
  report.cause = cause_of(report, circumstances, needed, stuck);
  // Pending frees that are not to blame are in the way all the same, and may pin all that is held.
  if (!circumstances.may_wait && report.pending_bytes > 0)
    report.shortfall_bytes = minus(report.held_bytes + needed, report.room_bytes);
}

}  // namespace snugfit::detail
