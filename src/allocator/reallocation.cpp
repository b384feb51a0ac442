#include "allocator/reallocation.hpp"

#include <cstring>

#include "allocator/request.hpp"
#include "core/status.hpp"
#include "snugfit/detail/block_is_gone.hpp"

namespace snugfit::detail {

Status check_reallocation(const Device& device, std::size_t bytes, std::size_t alignment) {
  SNUGFIT_TRY(check_request(bytes, alignment));
  if (bytes == 0) return Error(ErrorCode::kInvalidArgument, "reallocate needs a size, not 0");
  if (device.info().host_accessible) return {};
  return Error(ErrorCode::kUnsupported,
               "reallocate needs memory that the host can address, unlike " + device.info().name +
                   "'s; use max_bytes and resize");
}

bool is_a_remnant(const Allocator& allocator, const BlockInfo& block, std::size_t bytes,
                  std::size_t page_bytes) noexcept {
  const bool pins_much =
      page_bytes == 0 || (bytes < page_bytes && block.requested_bytes >= page_bytes);
  // A shrink must not fail, or evict, for the sake of the copy.
  return pins_much && bytes <= block.requested_bytes / 2 && block.max_bytes == 0 &&
         block.group == Group{} && 2 * bytes <= allocator.available_bytes();
}

Status wait_for_users(const StreamTracker& streams, const Waits& users) {
  const Result<Waits> waits = streams.work_at_free(users, {});
  if (!waits) return waits.error();
  for (const PendingWork& work : *waits) {
    if (!work.poll()) SNUGFIT_TRY(work.wait());
  }
  return {};
}

Result<void*> move_by_copying(Allocator& allocator, const BlockToMove& old, std::size_t bytes,
                              std::size_t alignment) {
  const TagScope its_own(old.info.tag);
  Result<void*> block = allocator.allocate(bytes, {.alignment = alignment,
                                                   .group = old.info.group,
                                                   .shareable = old.shareable,
                                                   .synchronous = true});
  if (!block) return block;
  ScopeExit undo([&] { (void)allocator.deallocate(*block); });
  for (const PendingWork& user : old.users) {
    SNUGFIT_TRY(allocator.record_use(*block, user.timeline->ref()));
  }
  std::memcpy(*block, old.info.address, std::min(bytes, old.info.requested_bytes));
  const Status freed = allocator.deallocate(old.info.address);
  // A guard has reported the damage, and freed the block all the same.
  if (!block_is_gone(freed)) return freed.error();
  undo.dismiss();
  return block;
}

}  // namespace snugfit::detail
