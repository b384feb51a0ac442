#include "allocator/pool/policy/sizes.hpp"
#include "allocator/pool/pool.hpp"
#include "allocator/refusal.hpp"

namespace snugfit::detail {

Holdings Pool::holdings() const {
  const bool during_a_capture = !lost_to_fork_ && streams_.is_any_capture_on();
  return engine_.with([&](const Engine& engine) {
    return count_holdings(shards_, engine.memory(), during_a_capture);
  });
}

Error Pool::explain_refusal(const Need& need, const Urgency& urgency,
                            const Refused& refused) const {
  Holdings own = holdings();
  OutOfMemoryReport report = start_report(*this, std::move(own.tenant), refused);
  report.requested_bytes = need.bytes;
  report.max_bytes = urgency.max_bytes;
  report.largest_free_block = stats().largest_free_block;
  report.page_bytes = need.is_plain || !geometry_.is_paged() ? 0 : geometry_.page_bytes;
  const std::size_t size = need.kept_bytes == 0 ? geometry_.size_of(need.bytes) : need.bytes;
  report.padded_bytes = report.page_bytes != 0
                            ? size
                            : plain_bytes(size, need.alignment, device_->info().plain_alignment);
  find_cause(report, {.device = *device_,
                      .refused = refused,
                      .may_wait = urgency.may_block,
                      .stuck_bytes = own.stuck_bytes,
                      .own_waste = geometry_.is_paged() ? OutOfMemoryCause::kPartlyUsedPages
                                                        : OutOfMemoryCause::kFragmentation});
  report.could_shrink_handles =
      own.pinned_by_large_handles >= std::max<std::size_t>(report.shortfall_bytes, 1);
  // Pages would lose part of one to the live blocks, and part of another to the request.
  const std::size_t page = device_->info().page_bytes;
  report.could_map_pages =
      options_.mode == PoolMode::kRegions && page != 0 &&
      report.live_bytes + report.padding_bytes + size + 2 * page <= report.room_bytes;
  return Error(report);
}

}  // namespace snugfit::detail
