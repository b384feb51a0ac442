#include "snugfit/scratch.hpp"

#include <algorithm>
#include <string>

#include "core/status.hpp"
#include "runtime/plain_request.hpp"

namespace snugfit {
namespace {

/// `optional` is no caller's choice: it tells the two kinds of request apart.
[[gnu::noinline]] Status check_caller_set_nothing(const AllocationOptions& given) noexcept {
  AllocationOptions options = given;
  options.optional = false;
  return detail::check_plain(options, "ScratchAllocator");
}

Error cannot_grow() noexcept {
  return Error(ErrorCode::kInvalidArgument,
               "scratch memory cannot grow, so it takes no max_bytes; use an adapter's buffer");
}

}  // namespace

Result<DeviceMemory<>> ScratchAllocator::do_allocate_with_options(
    std::size_t bytes, AllocationOptions& options) noexcept {
  SNUGFIT_TRY(check_caller_set_nothing(options));
  return do_allocate(bytes);
}

std::optional<std::size_t> OwningScratchAllocator::limit_bytes() const noexcept {
  const std::shared_ptr<Allocator>& own = binding_.allocator();
  const std::optional<std::size_t> available = source_ != nullptr
                                                   ? source_->available_bytes(ordinal_)
                                               : own ? own->available_bytes()
                                                     : 0;
  if (!limit_) return available;
  const std::size_t left = *limit_ - used_bytes_;
  return std::min(left, available.value_or(left));
}

Status OwningScratchAllocator::reset() noexcept {
  Status freed = first_.empty() ? Status() : binding_->deallocate(first_.data());
  if (detail::block_is_gone(freed)) [[likely]] {
    used_bytes_ -= first_.size();
    first_ = {};
    if (source_ != nullptr) binding_.reset();
  }
  if (!buffers_.empty()) [[unlikely]]
    free_buffers(freed);
  return freed;
}

void OwningScratchAllocator::free_buffers(Status& first_failure) noexcept {
  for (OwningDeviceMemory& buffer : buffers_) {
    const std::size_t bytes = buffer.size_bytes();
    const Status freed = buffer.free();
    if (first_failure.ok()) first_failure = freed;
    if (buffer.empty()) used_bytes_ -= bytes;
  }
  std::erase_if(buffers_, [](const OwningDeviceMemory& buffer) { return buffer.empty(); });
}

Error OwningScratchAllocator::past_the_limit(std::size_t bytes) const noexcept {
  const Status refused = detail::catching([&]() -> Status {
    return Error(ErrorCode::kOutOfMemory, "out of scratch memory: cannot allocate " +
                                              format_bytes(bytes) + " (" + std::to_string(bytes) +
                                              " bytes) with " + format_bytes(used_bytes_) +
                                              " used of a limit of " + format_bytes(*limit_));
  });
  return refused.error();
}

Result<DeviceMemory<>> OwningScratchAllocator::keep(Result<OwningDeviceMemory> buffer) noexcept {
  if (!buffer) return buffer.error();
  return detail::catching([&]() -> Result<DeviceMemory<>> {
    const DeviceMemory<> memory = buffer->memory();
    if (!memory.empty()) buffers_.push_back(std::move(*buffer));
    used_bytes_ += memory.size();
    return memory;
  });
}

[[gnu::noinline]] Result<DeviceMemory<>> OwningScratchAllocator::allocate_buffer(
    std::size_t bytes, AllocationOptions& options) noexcept {
  if (source_ == nullptr) {
    if (binding_) return keep(detail::allocate_buffer(binding_, bytes, options));
    return Error(ErrorCode::kInvalidArgument, "scratch needs an allocator, not null");
  }
  const auto size = static_cast<std::int64_t>(bytes);
  Result<DeviceMemory<>> memory = keep(source_->allocate(ordinal_, size, options));
  if (memory || memory.error().code() != ErrorCode::kUnsupported) return memory;
  // A source that takes no options can still serve a request whose caller set none.
  if (!options.optional || !check_caller_set_nothing(options)) return memory;
  return keep(source_->allocate(ordinal_, size));
}

[[gnu::always_inline]] inline Result<DeviceMemory<>> OwningScratchAllocator::allocate_block(
    std::size_t bytes, AllocationOptions& options) noexcept {
  const detail::BindingRef* const bound =
      source_ != nullptr ? source_->binding_for(ordinal_, {}) : &binding_;
  if (bound == nullptr || !*bound || !first_.empty() || bytes == 0 ||
      (*bound)->is_other_stream(options.stream)) [[unlikely]]
    return allocate_buffer(bytes, options);
  const Result<void*> block = (*bound)->allocate(bytes, options);
  if (!block) [[unlikely]]
    return block.error();
  // A callback may have used this scratch allocator meanwhile.
  if (!first_.empty()) [[unlikely]]
    return keep(detail::BoundBlock{*block, bytes, *bound});
  if (source_ != nullptr) binding_ = *bound;
  first_ = {static_cast<std::byte*>(*block), bytes};
  used_bytes_ += bytes;
  return DeviceMemory<>(static_cast<std::byte*>(*block), bytes);
}

Result<DeviceMemory<>> OwningScratchAllocator::do_allocate(std::size_t bytes) noexcept {
  were_options_seen_ = true;
  if (limit_ && bytes > *limit_ - used_bytes_) [[unlikely]]
    return past_the_limit(bytes);
  if (options_ != nullptr) return allocate_block(bytes, *options_);
  AllocationOptions workspace{.optional = true};
  return allocate_block(bytes, workspace);
}

Result<DeviceMemory<>> OwningScratchAllocator::do_allocate_with_options(
    std::size_t bytes, AllocationOptions& options) noexcept {
  options_ = &options;
  were_options_seen_ = false;
  Result<DeviceMemory<>> memory = options.max_bytes == 0 ? do_allocate(bytes) : cannot_grow();
  options_ = nullptr;
  // An override has found the memory by itself.
  if (memory && !were_options_seen_) [[unlikely]] {
    if (const Status plain = check_caller_set_nothing(options); !plain) memory = plain.error();
  }
  return memory;
}

std::optional<std::size_t> OneTimeScratchAllocator::limit_bytes() const noexcept {
  return used_bytes() > 0 ? 0 : OwningScratchAllocator::limit_bytes();
}

Result<DeviceMemory<>> OneTimeScratchAllocator::do_allocate(std::size_t bytes) noexcept {
  if (used_bytes() == 0) return OwningScratchAllocator::do_allocate(bytes);
  return Error(ErrorCode::kFailedPrecondition,
               "a one-time scratch allocator has given its buffer already; reset it, or use an "
               "OwningScratchAllocator for several");
}

}  // namespace snugfit
