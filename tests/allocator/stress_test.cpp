// The direct allocator and the guard under random programs and a failing host heap.
#include "snugfit/config.hpp"
#include "snugfit/scratch.hpp"
#include "support/devices.hpp"
#include "support/failing_heap.hpp"
#include "support/random_programs/random_program.hpp"

namespace snugfit::test {
namespace {

class Stress : public testing::TestWithParam<const char*> {
 protected:
  Config config = must(parse_config(GetParam(), must(parse_config("limit=4MiB,quarantine=1MiB"))));
};

INSTANTIATE_TEST_SUITE_P(, Stress,
                         testing::Values("allocator=direct", "guard=on", "guard=on,views=off",
                                         "guard=on,mode=regions", "guard=on,allocator=direct"));

TEST_P(Stress, RandomProgramsHold) {
  config.guard_options.on_finding = [](const GuardFinding& found) { FAIL() << found.message; };
  std::uint64_t blocks_in_views = 0;
  for (std::uint64_t seed = 0; seed < seed_count(8); ++seed) {
    std::shared_ptr<Device> device = must(
        SimulatedDevice::create({.page_bytes = 64 * kKiB,
                                 .has_default_stream = seed % 4 == 1,
                                 .block_alignment = seed % 5 == 2 ? 4 * kKiB : kMinAlignment}));
    if (seed % 4 == 3) device = must(HostDevice::create({.page_bytes = 64 * kKiB}));
    const AllocatorStack stack = must(make_allocator(config, device));
    const ProgramOutcome outcome = run_random_program(
        *stack.top, seed,
        {.operations = 500,
         .crowded = seed % 3 != 0,
         .has_pages_inside = stack.pool && stack.pool->mode() == PoolMode::kPages,
         .device_failures = seed >= 4});
    ASSERT_EQ(outcome.failure, "") << "seed " << seed;
    EXPECT_GT(outcome.allocations, 0U);
    blocks_in_views += outcome.blocks_in_views;
  }
  EXPECT_EQ(blocks_in_views > 0, GetParam() == std::string_view("guard=on"));
}

TEST_P(Stress, AFailureOfAnyHeapAllocationLosesNothing) {
  constexpr std::size_t kQuarter = 64 * kKiB;
  config.pool.limit.bytes = 4 * kQuarter;
  const auto device = must(HostDevice::create({.page_bytes = 64 * kKiB}));
  const Stream first = must(Stream::create(device));
  const Stream second = must(Stream::create(device));
  const StreamRef bare = StreamRef::bare(second.native());
  const Tag tag("resized");
  for (std::uint64_t nth = 1, made = 1; nth <= made; ++nth) {
    SCOPED_TRACE(nth);
    const std::uint64_t start = heap_calls;
    failing_heap_call = start + nth;
    AllocatorStack stack = must(despite_the_heap([&] { return make_allocator(config, device); }));
    Allocator& top = *stack.top;
    void* const block =
        must(despite_the_heap([&] { return top.allocate(kQuarter, {.stream = first}); }));
    must(despite_the_heap([&] { return top.record_use(block, bare); }));
    EXPECT_FALSE(top.allocate(3 * kQuarter + 1));
    void* const small = must(despite_the_heap([&] { return top.allocate(kKiB, {.tag = tag}); }));
    must(despite_the_heap([&] { return top.resize(small, 100, {.stream = first}); }));
    void* const moved = must(despite_the_heap([&] { return top.reallocate(small, 2 * kKiB); }));
    must(despite_the_heap([&] { return top.holders(); }));
    must(despite_the_heap([&] { return top.deallocate(moved); }));
    must(despite_the_heap([&] { return top.snapshot(); }));
    must(despite_the_heap([&] { return top.deallocate(block, first); }));
    {
      OwningScratchAllocator scratch(stack.top, first);
      must(despite_the_heap([&] { return scratch.allocate(3 * kQuarter); }));
      made = heap_calls - start;
      failing_heap_call = 0;
    }
    ASSERT_EQ(top.stats().live_blocks, 0U);
    must(top.trim({.wait = true}));
    must(top.check_invariants());
    ASSERT_EQ(must(device->free_bytes()), device->info().total_bytes);
  }
}

}  // namespace
}  // namespace snugfit::test
