// What an allocator does unless it knows better.
#include "snugfit/allocator.hpp"

#include "allocator/request.hpp"
#include "allocator/sharing/export_server.hpp"
#include "allocator/sharing/exports.hpp"
#include "core/address.hpp"
#include "core/status.hpp"

namespace snugfit {

Allocator::~Allocator() {
  if (has_exports()) detail::exports().forget(*this);
}

Status Allocator::deallocate_beside_exports(void* pointer, const StreamRef& stream) noexcept {
  return detail::catching([&] { return detail::exports().deallocate(*this, pointer, stream); });
}

Status Allocator::resize_beside_exports(void* pointer, std::size_t bytes,
                                        const ResizeOptions& options) noexcept {
  detail::hear_from_importers(*device());
  return detail::catching([&] { return detail::exports().resize(*this, pointer, bytes, options); });
}

Result<std::size_t> Allocator::trim(const TrimOptions& options) noexcept {
  // With no exports left too: the server's thread may be in the midst of freeing the last.
  detail::hear_from_importers(*device());
  return do_trim(options);
}

Result<std::vector<Holder>> Allocator::holders() const noexcept {
  Result<Snapshot> all = snapshot();
  if (!all) return all.error();
  return std::move(all->holders);
}

std::size_t Allocator::available_bytes() const noexcept {
  const Stats now = stats();
  return detail::minus(detail::cap_to_device_size(*device(), now.limit_bytes), now.live_bytes);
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
