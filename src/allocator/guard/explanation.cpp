// Puts a failure of the inner allocator, to which red zones and held-back blocks are live data, in
// the program's own terms.
#include <algorithm>

#include "allocator/guard/guard.hpp"
#include "allocator/refusal.hpp"

namespace snugfit::detail {

std::size_t Guard::correct(Tenant& inner) const {
  HolderTally holders;
  for (const Holder& holder : inner.holders) holders.add(holder.tag, holder.bytes, holder.blocks);
  const std::lock_guard lock(mutex_);
  std::size_t red_zones = 0;
  for (const Block& block : ledger_.live()) {
    const std::size_t zones = block.base_bytes - block.info.requested_bytes;
    if (zones > 0) holders.remove(block.info.tag, zones, 0);
    red_zones += zones;
  }
  for (const BlockLedger::Blocks* freed : {&ledger_.pending(), &ledger_.idle()}) {
    for (const Block& block : *freed) holders.remove(block.info.tag, block.base_bytes, 1);
  }
  const std::size_t for_graphs = ledger_.graph_bytes();
  inner.live_bytes = minus(inner.live_bytes, red_zones + ledger_.freed_bytes());
  inner.padding_bytes += red_zones;
  inner.graph_bytes += capturing() ? ledger_.freed_bytes() : for_graphs;
  inner.pending_bytes += ledger_.pending_bytes() - for_graphs;
  inner.holders = holders.largest_first();
  return red_zones;
}

Error Guard::explain_failure(const Error& inner_error, std::size_t bytes, std::size_t padded_bytes,
                             bool may_wait) const {
  if (inner_error.report() == nullptr) return inner_error;
  using enum OutOfMemoryCause;
  const OutOfMemoryReport& inner = *inner_error.report();
  OutOfMemoryReport report = inner;
  report.requested_bytes = bytes;
  if (report.is_optional) {
    const Result<std::vector<Holder>> all = inner_->holders();
    std::size_t awake_or_not = 0;
    for (const Holder& holder : all ? *all : inner.holders) awake_or_not += holder.bytes;
    const std::size_t asleep = minus(awake_or_not, inner.live_bytes);
    const std::lock_guard lock(mutex_);
    report.live_bytes = minus(ledger_.stats().live_bytes, asleep);
    return Error(report);
  }
  Tenant own = tenant_of(inner);
  report.red_zone_bytes += correct(own) + padded_bytes - bytes;
  set_tenant(report, std::move(own));
  report.padded_bytes = std::max(inner.padded_bytes, padded_bytes);

  const std::size_t held_back = report.pending_bytes - inner.pending_bytes;
  const bool has_regions = inner.page_bytes == 0 && inner.cause != kPartlyUsedPages;
  find_cause(report, {.device = *device_,
                      .refused = {.for_addresses = inner.cause == kAddressSpace,
                                  .fits_in_place = inner.cause == kPendingFrees},
                      .may_wait = may_wait,
                      .stuck_bytes = held_back,
                      .own_waste = has_regions ? kFragmentation : kPartlyUsedPages});

  const std::size_t demand = report.live_bytes + report.padding_bytes + report.padded_bytes;
  if (report.cause == kTooMuchLiveData && demand > report.room_bytes &&
      demand - report.red_zone_bytes <= report.room_bytes) {
    // The request would fit without the guard, so the program is not to blame.
    const Holder zones{Tag("(the guard's red zones)"), report.red_zone_bytes,
                       stats().live_blocks + 1};
    const auto smaller = [&](const Holder& holder) { return holder.bytes < zones.bytes; };
    report.holders.insert(std::ranges::find_if(report.holders, smaller), zones);
  }
  return Error(report);
}

}  // namespace snugfit::detail
