// What an allocator does unless it knows better.
#include "snugfit/allocator.hpp"

#include "allocator/request.hpp"
#include "core/address.hpp"

namespace snugfit {

Result<std::vector<Holder>> Allocator::holders() const noexcept {
  Result<Snapshot> all = snapshot();
  if (!all) return all.error();
  return std::move(all->holders);
}

std::size_t Allocator::available_bytes() const noexcept {
  const Stats now = stats();
  return detail::minus(detail::reach_on(*device(), now.limit_bytes), now.live_bytes);
}

Subscription Allocator::on_pressure(CacheCallback) { return {}; }
Subscription Allocator::on_failure(FailureObserver) { return {}; }

Status Allocator::do_resize(void*, std::size_t, const ResizeOptions&) noexcept {
  return Error(ErrorCode::kUnsupported, "this allocator cannot resize a block");
}

Result<void*> Allocator::do_reallocate(void*, std::size_t, std::size_t) noexcept {
  return Error(ErrorCode::kUnsupported, "this allocator cannot reallocate a block");
}

}  // namespace snugfit
