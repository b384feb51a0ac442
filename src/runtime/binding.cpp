#include "snugfit/detail/binding.hpp"

#include "core/status.hpp"
#include "device/known_streams.hpp"

namespace snugfit::detail {
namespace {

/// Runs `free`, which frees some or all of `block`, so that it waits for the foreign handle too.
template <typename Free>
Status after_foreign_work(const Binding& binding, void* block, Free free) noexcept {
  const std::shared_ptr<Device>& device = binding.foreign.device;
  if (!device || block == nullptr) return free();
  return catching([&]() -> Status {
    // The handle is valid during this call, so its work can be fenced before the free and after.
    const std::shared_ptr<Timeline> user =
        known_streams_of(*device).bare(device, binding.foreign.native);
    const ScopeExit close([&] { (void)user->join(); });
    if (!user->covers_unnamed_work()) SNUGFIT_TRY(user->mark());
    SNUGFIT_TRY(binding.allocator->record_use(block, user->ref()));
    return free();
  });
}

}  // namespace

std::shared_ptr<const std::atomic<bool>> BoundStream::watch(Timeline& timeline) noexcept {
  return {timeline.shared_from_this(), &timeline.retired()};
}

Result<StreamRef> BoundStream::for_allocation() const noexcept {
  if (!has_died()) return stream_;
  return death();
}

Error BoundStream::death() noexcept {
  return Error(ErrorCode::kFailedPrecondition, "the stream that was bound has been destroyed");
}

Status Binding::deallocate_after_foreign_work(void* block) const noexcept {
  return after_foreign_work(*this, block,
                            [&] { return allocator->deallocate(block, stream.for_free()); });
}

Status Binding::resize(void* block, std::size_t old_bytes, std::size_t bytes,
                       ResizeOptions options) const noexcept {
  if (options.stream.is_none()) options.stream = stream.for_free();
  const auto change = [&] { return allocator->resize(block, bytes, options); };
  return bytes < old_bytes ? after_foreign_work(*this, block, change) : change();
}

/// On cache lines of its own, as each adapter may have a thread of its own.
struct alignas(64) BindingRef::OnHeap : Counted {};

BindingRef BindingRef::on_heap(std::shared_ptr<Allocator> allocator, const StreamRef& stream,
                               const ForeignHandle* foreign) noexcept {
  BindingRef own(std::move(allocator), stream, foreign);
  if (!own) return own;
  try {
    BindingRef shared;
    shared.counted_ = new OnHeap{{*own}};
    return shared;
  } catch (const std::bad_alloc&) {
    return own;
  }
}

const std::shared_ptr<Allocator>& BindingRef::allocator() const noexcept {
  static constinit const std::shared_ptr<Allocator> none;
  return counted_ != nullptr ? counted_->binding.allocator : none;
}

void BindingRef::copy_in_place(const BindingRef& other) noexcept {
  counted_ = new (&in_place_) Counted{*other};
}

void BindingRef::move_in_place(BindingRef& other) noexcept {
  counted_ = new (&in_place_) Counted{std::move(other.in_place_.binding)};
  other.destroy_in_place();
}

void BindingRef::destroy_in_place() noexcept { in_place_.~Counted(); }

void BindingRef::destroy_on_heap(Counted* counted) noexcept {
  delete static_cast<OnHeap*>(counted);
}

}  // namespace snugfit::detail
