#include "runtime/adapter_fixture.hpp"
#include "support/failing_heap.hpp"

namespace snugfit::test {
namespace {

using AdapterHeap = AdapterTest;

TEST_F(AdapterHeap, WarmRequestsUseNeitherItNorTheDriver) {
  AllocatorAdapter unbound(pool);
  OwningScratchAllocator reused(adapter, 0);
  const auto launch = [&] {
    must(adapter.allocate(0, 8));
    must(unbound.allocate(0, 8, {.stream = *stream}));
    must(OwningScratchAllocator(adapter, 0).allocate(8));
    must(OneTimeScratchAllocator(pool, *stream).allocate(8));
    for (int buffer = 0; buffer < 3; ++buffer) must(reused.allocate(8));
    must(reused.reset());
  };
  for (int warming = 0; warming < 3; ++warming) launch();
  const std::pair before(heap_calls, device.calls());
  launch();
  EXPECT_EQ(std::pair(heap_calls, device.calls()), before);
}

TEST_F(AdapterHeap, AnAdapterThatWasMadeWithoutItWorks) {
  failing_heap_call = heap_calls + 1;
  std::optional<AllocatorAdapter> starved(std::in_place, pool, *stream);
  ASSERT_EQ(heap_calls, failing_heap_call);
  const OwningDeviceMemory buffer = must(starved->allocate(0, 8));
  OwningScratchAllocator scratch(*starved, 0);
  must(scratch.allocate(8));
  starved.reset();
  EXPECT_EQ(buffer.allocator(), pool);
  EXPECT_EQ(pool->stats().live_blocks, 2U);
}

}  // namespace
}  // namespace snugfit::test
