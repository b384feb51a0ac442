#include "allocator/pool/pool_fixture.hpp"
#include "support/failing_heap.hpp"

namespace snugfit::test {
namespace {

using Heap = PoolTestInBothModes;
SNUGFIT_RUN_IN_BOTH_MODES(Heap);

TEST_P(Heap, TheWarmPathUsesNeitherItNorTheDriver) {
  open(8 * kGiB);
  const Stream stream = new_stream();
  const TagScope scope("step");
  for (const StreamRef on : {StreamRef(), StreamRef(stream)}) {
    std::uint64_t heap_before = 0;
    std::uint64_t driver_before = 0;
    for (int round = 0; round < 20; ++round) {
      if (round == 3) {
        heap_before = heap_calls;
        driver_before = device->calls();
      }
      void* blocks[500];
      for (std::size_t index = 0; index < 500; ++index) {
        blocks[index] = take((index + 1) << index % 16,
                             {.alignment = kMinAlignment << index % 3, .stream = on});
      }
      for (std::size_t index = 0; index < 500; ++index) give(blocks[index * 7 % 500], on);
    }
    EXPECT_EQ(heap_calls, heap_before);
    EXPECT_EQ(device->calls(), driver_before);
  }
}

TEST_P(Heap, AFailureOfAnyOfItsAllocationsLosesNothing) {
  const Stream first = new_stream();
  const Stream second = new_stream();
  const auto take_on = [&](std::size_t bytes, const AllocationOptions& options) {
    return must(despite_the_heap([&] { return pool->allocate(bytes, options); }));
  };
  const auto give_on = [&](void* block, const StreamRef& stream) {
    must(despite_the_heap([&] { return pool->deallocate(block, stream); }));
  };
  for (std::uint64_t nth = 1, made = 1; nth <= made; ++nth) {
    SCOPED_TRACE(nth);
    const std::uint64_t start = heap_calls;
    failing_heap_call = start + nth;
    pool = must(despite_the_heap(
        [&] { return BfcAllocator::create(device, {.limit = {32 * kMiB}, .mode = GetParam()}); }));
    const Group group = must(despite_the_heap([&] { return pool->create_group(); }));
    void* const small = take_on(1000, {.group = group});
    void* const shared = take_on(8 * kMiB, {.stream = first});
    must(despite_the_heap([&] { return pool->record_use(shared, second); }));
    give_on(take_on(4 * kMiB, {.shareable = true}), StreamRef::bare(second.native()));
    if (GetParam() == PoolMode::kPages) {
      must(despite_the_heap([&] { return pool->sleep(group, SleepMode::kDiscardContents); }));
      must(despite_the_heap([&] { return pool->wake(group); }));
    }
    EXPECT_FALSE(pool->allocate(31 * kMiB));
    give_on(shared, first);
    give_on(small, {});
    must(despite_the_heap([&] { return pool->release_group(group); }));
    must(despite_the_heap([&] { return pool->snapshot(); }));
    give_on(take_on(32 * kMiB, {.stream = second}), second);
    must(despite_the_heap([&] { return pool->trim({.wait = true}); }));
    made = heap_calls - start;
    failing_heap_call = 0;
    ASSERT_EQ(held(), device->usage().physical_bytes);
    ASSERT_EQ(held(), pool->budget()->used_bytes());
    close();
    ASSERT_FALSE(HasFailure());
  }
}

}  // namespace
}  // namespace snugfit::test
