#include "capi/handles.hpp"

using namespace snugfit;
using namespace snugfit::detail;

namespace {

/// The stream and the flags, which an allocation and a resize have in common.
template <typename Given, typename Options>
Status translate_request(const Given& read, Options& options) {
  SNUGFIT_TRY(
      check_flags(read.flags, SNUGFIT_ALLOCATE_RETRY | SNUGFIT_ALLOCATE_NO_HOST_WAIT |
                                  SNUGFIT_ALLOCATE_SHAREABLE | SNUGFIT_ALLOCATE_SYNCHRONOUS |
                                  SNUGFIT_ALLOCATE_ON_NATIVE_STREAM | SNUGFIT_ALLOCATE_OPTIONAL));
  const bool native =
      read.native_stream != nullptr || (read.flags & SNUGFIT_ALLOCATE_ON_NATIVE_STREAM) != 0;
  if (native && read.stream != nullptr) {
    return Error(ErrorCode::kInvalidArgument, "give a stream or a native stream, not both");
  }
  options.stream = native ? StreamRef::bare(read.native_stream) : to_ref(read.stream);
  options.retry_on_failure = (read.flags & SNUGFIT_ALLOCATE_RETRY) != 0;
  options.allow_host_wait = (read.flags & SNUGFIT_ALLOCATE_NO_HOST_WAIT) == 0;
  options.synchronous = (read.flags & SNUGFIT_ALLOCATE_SYNCHRONOUS) != 0;
  options.optional = (read.flags & SNUGFIT_ALLOCATE_OPTIONAL) != 0;
  return {};
}

Status translate(const snugfit_allocation_options* given, AllocationOptions& options) {
  snugfit_allocation_options read{};
  SNUGFIT_TRY(read_struct(given, read));
  if (read.alignment != 0) options.alignment = read.alignment;
  options.tag = Tag::from_id(read.tag);
  options.group = Group{read.group};
  options.shareable = (read.flags & SNUGFIT_ALLOCATE_SHAREABLE) != 0;
  options.max_bytes = read.max_bytes;
  return translate_request(read, options);
}

Status translate(const snugfit_resize_options* given, ResizeOptions& options) {
  snugfit_resize_options read{};
  SNUGFIT_TRY(read_struct(given, read));
  if ((read.flags & SNUGFIT_ALLOCATE_SHAREABLE) != 0) {
    return Error(ErrorCode::kInvalidArgument, "a resize cannot make a block shareable");
  }
  return translate_request(read, options);
}

template <typename Body>
snugfit_status with_allocator(const snugfit_allocator* allocator, Body body) noexcept {
  return at_boundary([&]() -> Status {
    SNUGFIT_REQUIRE(allocator);
    return body(*allocator->stack.top);
  });
}

}  // namespace

const AllocatorStack& snugfit::stack_of(const snugfit_allocator& handle) noexcept {
  return handle.stack;
}

snugfit_status snugfit_allocator_create(const char* options, const snugfit_device* device,
                                        snugfit_allocator** allocator) {
  return make_handle(allocator, [&] {
    return open_allocator(options != nullptr ? options : "",
                          device != nullptr ? device->device : nullptr);
  });
}

void snugfit_allocator_destroy(snugfit_allocator* allocator) { delete allocator; }

snugfit_status snugfit_allocator_get_device(const snugfit_allocator* allocator,
                                            snugfit_device** device) {
  return make_handle(device, [&]() -> Result<std::shared_ptr<Device>> {
    SNUGFIT_REQUIRE(allocator);
    return allocator->stack.top->device();
  });
}

snugfit_status snugfit_allocate(snugfit_allocator* allocator, size_t bytes,
                                const snugfit_allocation_options* options, void** pointer) {
  if (pointer != nullptr) *pointer = nullptr;
  return with_allocator(allocator, [&](Allocator& top) -> Status {
    SNUGFIT_REQUIRE(pointer);
    AllocationOptions translated;
    if (options != nullptr) SNUGFIT_TRY(translate(options, translated));
    return deliver(top.allocate(bytes, translated), pointer);
  });
}

snugfit_status snugfit_free(snugfit_allocator* allocator, void* pointer,
                            const snugfit_stream* stream) {
  return with_allocator(allocator,
                        [&](Allocator& top) { return top.deallocate(pointer, to_ref(stream)); });
}

snugfit_status snugfit_record_use(snugfit_allocator* allocator, void* pointer,
                                  const snugfit_stream* stream) {
  return with_allocator(allocator, [&](Allocator& top) -> Status {
    SNUGFIT_REQUIRE(stream);
    return top.record_use(pointer, stream->stream);
  });
}

snugfit_status snugfit_free_native(snugfit_allocator* allocator, void* pointer,
                                   void* native_stream) {
  return with_allocator(allocator, [&](Allocator& top) {
    return top.deallocate(pointer, StreamRef::bare(native_stream));
  });
}

snugfit_status snugfit_free_native_last(snugfit_allocator* allocator, void* pointer,
                                        void* native_stream) {
  return with_allocator(allocator, [&](Allocator& top) {
    return top.deallocate(pointer, StreamRef::bare_and_last(native_stream));
  });
}

snugfit_status snugfit_record_use_native(snugfit_allocator* allocator, void* pointer,
                                         void* native_stream) {
  return with_allocator(allocator, [&](Allocator& top) {
    return top.record_use(pointer, StreamRef::bare(native_stream));
  });
}

snugfit_status snugfit_resize(snugfit_allocator* allocator, void* pointer, size_t bytes,
                              const snugfit_resize_options* options) {
  return with_allocator(allocator, [&](Allocator& top) -> Status {
    ResizeOptions translated;
    if (options != nullptr) SNUGFIT_TRY(translate(options, translated));
    return top.resize(pointer, bytes, translated);
  });
}

snugfit_status snugfit_reallocate(snugfit_allocator* allocator, void** pointer, size_t bytes,
                                  size_t alignment) {
  return with_allocator(allocator, [&](Allocator& top) -> Status {
    SNUGFIT_REQUIRE(pointer);
    return deliver(top.reallocate(*pointer, bytes, alignment != 0 ? alignment : kMinAlignment),
                   pointer);
  });
}

snugfit_status snugfit_trim(snugfit_allocator* allocator, uint32_t flags, size_t* released_bytes) {
  return with_allocator(allocator, [&](Allocator& top) -> Status {
    SNUGFIT_TRY(check_flags(flags, SNUGFIT_TRIM_WAIT));
    std::size_t unwanted = 0;
    return deliver(top.trim({.wait = flags == SNUGFIT_TRIM_WAIT}),
                   released_bytes != nullptr ? released_bytes : &unwanted);
  });
}

snugfit_status snugfit_get_stats(const snugfit_allocator* allocator, snugfit_stats* stats) {
  return with_allocator(allocator, [&](const Allocator& top) -> Status {
    SNUGFIT_REQUIRE(stats);
    const Stats now = top.stats();
    return write_struct({.allocation_count = now.allocation_count,
                         .live_blocks = now.live_blocks,
                         .live_bytes = now.live_bytes,
                         .peak_live_bytes = now.peak_live_bytes,
                         .held_bytes = now.held_bytes,
                         .peak_held_bytes = now.peak_held_bytes,
                         .largest_allocation = now.largest_allocation,
                         .largest_free_block = now.largest_free_block,
                         .limit_bytes = now.limit_bytes,
                         .driver_calls = now.driver_calls,
                         .host_waits = now.host_waits,
                         .failure_count = now.failure_count},
                        stats);
  });
}

snugfit_status snugfit_reset_peaks(snugfit_allocator* allocator) {
  return with_allocator(allocator, [](Allocator& top) {
    top.reset_peaks();
    return Status();
  });
}

snugfit_status snugfit_get_available_bytes(const snugfit_allocator* allocator, size_t* bytes) {
  return with_allocator(allocator, [&](const Allocator& top) -> Status {
    SNUGFIT_REQUIRE(bytes);
    *bytes = top.available_bytes();
    return {};
  });
}

snugfit_status snugfit_get_block_info(const snugfit_allocator* allocator, const void* pointer,
                                      snugfit_block_info* info) {
  return with_allocator(allocator, [&](const Allocator& top) -> Status {
    SNUGFIT_REQUIRE(info);
    const Result<BlockInfo> block = top.block_info(pointer);
    if (!block) return block.error();
    return write_struct({.requested_bytes = block->requested_bytes,
                         .granted_bytes = block->granted_bytes,
                         .id = block->id,
                         .group = static_cast<snugfit_group>(block->group),
                         .tag_name = snugfit_tag_name(block->tag.id()),
                         .max_bytes = block->max_bytes},
                        info);
  });
}

snugfit_status snugfit_check(snugfit_allocator* allocator) {
  return with_allocator(allocator, [&](const Allocator& top) -> Status {
    SNUGFIT_TRY(top.check_invariants());
    if (!allocator->stack.guard) return {};
    const Result<std::vector<GuardFinding>> findings = allocator->stack.guard->check();
    if (!findings) return findings.error();
    if (findings->empty()) return {};
    std::string message = findings->front().message;
    if (findings->size() > 1) message += " (and " + std::to_string(findings->size() - 1) + " more)";
    return Error(ErrorCode::kCorruption, message);
  });
}
