#include "capi/handles.hpp"

using namespace snugfit;
using namespace snugfit::detail;

namespace {

template <typename Body>
snugfit_status with_pool(const snugfit_allocator* allocator, Body body) noexcept {
  return at_boundary([&]() -> Status {
    SNUGFIT_REQUIRE(allocator);
    if (allocator->stack.pool) return body(*allocator->stack.pool);
    return Error(ErrorCode::kUnsupported,
                 "groups, sleep and graph capture need the pool; use allocator=pool");
  });
}

}  // namespace

snugfit_status snugfit_group_create(snugfit_allocator* allocator, snugfit_group* group) {
  return with_pool(allocator, [&](BfcAllocator& pool) -> Status {
    SNUGFIT_REQUIRE(group);
    const Result<Group> made = pool.create_group();
    if (!made) return made.error();
    *group = static_cast<snugfit_group>(*made);
    return {};
  });
}

snugfit_status snugfit_group_release(snugfit_allocator* allocator, snugfit_group group,
                                     const snugfit_stream* last_use) {
  return with_pool(allocator, [&](BfcAllocator& pool) {
    return pool.release_group(Group{group}, to_ref(last_use));
  });
}

snugfit_status snugfit_group_sleep(snugfit_allocator* allocator, snugfit_group group,
                                   uint32_t flags) {
  return with_pool(allocator, [&](BfcAllocator& pool) -> Status {
    SNUGFIT_TRY(check_flags(flags, SNUGFIT_SLEEP_DISCARD_CONTENTS));
    return pool.sleep(Group{group},
                      flags == 0 ? SleepMode::kKeepContents : SleepMode::kDiscardContents);
  });
}

snugfit_status snugfit_group_wake(snugfit_allocator* allocator, snugfit_group group) {
  return with_pool(allocator, [&](BfcAllocator& pool) { return pool.wake(Group{group}); });
}

snugfit_status snugfit_capture_begin(snugfit_allocator* allocator, snugfit_group graph,
                                     const snugfit_stream* stream) {
  return with_pool(allocator, [&](BfcAllocator& pool) -> Status {
    SNUGFIT_REQUIRE(stream);
    return pool.begin_capture(Group{graph}, stream->stream);
  });
}

snugfit_status snugfit_capture_end(snugfit_allocator* allocator, snugfit_group graph) {
  return with_pool(allocator, [&](BfcAllocator& pool) { return pool.end_capture(Group{graph}); });
}
