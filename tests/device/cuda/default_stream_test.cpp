// A program that names no stream is as safe as with cudaMalloc and cudaFree.
#include <thread>

#include "device/cuda/fixture.hpp"
#include "snugfit/adapter.hpp"

namespace snugfit::test {
namespace {

using NoStream = CudaStackTest;
SNUGFIT_RUN_ON_EACH_STACK(NoStream);

TEST_P(NoStream, ATrimLeavesWhatTheDefaultStreamStillUses) {
  const auto allocator = make(kBlock);
  void* const block = must(allocator->allocate(kBlock));
  slow_fill(block, 1, kBlock, nullptr);
  must(allocator->deallocate(block));
  EXPECT_EQ(must(allocator->trim()), 0U);
  EXPECT_EQ(must(allocator->trim({.wait = true})), kBlock);
}

TEST_P(NoStream, ALargerRequestWaitsForTheMemoryThatItMoves) {
  const auto allocator = make(4 * kBlock);
  void* const first = must(allocator->allocate(2 * kBlock));
  must(allocator->allocate(kBlock, {.shareable = true}));
  slow_fill(first, 1, kBlock, nullptr);
  must(allocator->deallocate(first));
  must(allocator->allocate(3 * kBlock, {.shareable = true}));
  EXPECT_EQ(stand_in::queued_work(), 0U);
}

TEST_P(NoStream, AnotherStreamGetsTheBlockOnlyAfterTheDefaultOne) {
  const auto allocator = make(kBlock);
  const Stream side = stream();
  // Either end of its life is enough.
  for (const bool made_on_side : {false, true}) {
    void* const block =
        must(allocator->allocate(kBlock, {.stream = made_on_side ? side : StreamRef()}));
    slow_fill(block, 1, kBlock, nullptr);
    must(allocator->deallocate(block, made_on_side ? StreamRef() : side));
    void* const next = must(allocator->allocate(kBlock, {.stream = side}));
    EXPECT_TRUE(keeps_new_bytes(next, kBlock, native(side)));
    must(allocator->deallocate(next, side));
  }
}

TEST_P(NoStream, ThreadsWithDefaultStreamsOfTheirOwnDoNotOvertakeEachOther) {
  const auto allocator = make(kBlock);
  must(allocator->deallocate(must(allocator->allocate(kBlock))));
  std::thread([&] {
    void* const block = must(allocator->allocate(kBlock));
    slow_fill(block, 1, kBlock, CU_STREAM_PER_THREAD);
    must(allocator->deallocate(block));
  }).join();
  EXPECT_TRUE(keeps_new_bytes(must(allocator->allocate(kBlock)), kBlock, CU_STREAM_PER_THREAD));
}

TEST_P(NoStream, DestroyingTheAllocatorWaitsForTheDefaultStream) {
  auto allocator = make(kBlock);
  slow_fill(must(allocator->allocate(kBlock)), 1, kBlock, nullptr);
  allocator.reset();
  EXPECT_EQ(stand_in::queued_work(), 0U);
}

TEST_P(NoStream, AnOptionalRequestGetsAHoleWheneverItsWorkIsSeenToFinish) {
  const Stream side = stream();
  // The stand-in finishes work once it has been asked about often enough.
  for (int queries = 0; queries < 8; ++queries) {
    const auto allocator = make(2 * kMiB);
    must(allocator->deallocate(must(allocator->allocate(2 * kMiB))));
    void* const hole = must(allocator->allocate(kMiB + kMiB / 2));
    must(allocator->allocate(kKiB));
    must(device()->fill(hole, 1, kMiB, NativeStream{}));
    must(allocator->deallocate(hole));
    for (int query = 0; query < queries; ++query) must(device()->stream_idle(nullptr));
    const AllocationOptions options{.stream = side, .synchronous = true, .optional = true};
    EXPECT_TRUE(allocator->allocate(kMiB + kMiB / 2, options)) << queries;
  }
}

TEST_P(NoStream, ASynchronousBlockHasNoWorkLeftOnIt) {
  const auto allocator = make(kBlock);
  void* const block = must(allocator->allocate(kBlock));
  slow_fill(block, 1, kBlock, nullptr);
  must(allocator->deallocate(block));
  must(allocator->allocate(kBlock, {.synchronous = true}));
  EXPECT_EQ(stand_in::queued_work(), 0U);
}

TEST_P(NoStream, TheHostMayFillPinnedMemoryFromABoundAdapterAtOnce) {
  const Stream copies = stream();
  AllocatorAdapter staging(make(kBlock, open(0, MemoryType::kPinnedHost)), copies);
  const auto pool_on_gpu = pool(kBlock);
  void* const target = must(pool_on_gpu->allocate(kBlock));
  for (const std::uint8_t value : {1, 2}) {
    const OwningDeviceMemory buffer = must(staging.allocate(0, kBlock));
    std::fill_n(buffer.data<std::uint8_t>(), kBlock, value);
    if (value == 2) break;
    must(device()->copy(target, buffer.data(), kBlock, CopyKind::kHostToDevice, copies.native()));
    stand_in::stall(native(copies));
  }
  must(copies.synchronize());
  EXPECT_TRUE(holds(target, 1, kBlock));
}

using DefaultStream = CudaTest;

TEST_F(DefaultStream, ReusesItsOwnFreesAtOnceWithOneQueryACall) {
  const auto shared = pool(4 * kBlock);
  const InContext in(*device());
  void* const block = must(shared->allocate(kBlock));
  slow_fill(block, 1, kBlock, nullptr);
  const std::uint64_t calls = stand_in::calls() - stand_in::calls("cuCtxGetCurrent");
  must(shared->deallocate(block));
  EXPECT_EQ(must(shared->allocate(kBlock)), block);
  EXPECT_EQ(stand_in::calls() - stand_in::calls("cuCtxGetCurrent"), calls + 2);
  EXPECT_EQ(stand_in::queued_work(), 1U);
}

TEST_F(DefaultStream, IsWaitedForBeforeSleep) {
  const auto shared = pool(kBlock);
  const Group group = must(shared->create_group());
  void* const block = must(shared->allocate(kBlock, {.group = group}));
  slow_fill(block, 7, kBlock, nullptr);
  must(shared->sleep(group));
  must(shared->wake(group));
  EXPECT_TRUE(holds(block, 7, kBlock));
}

TEST_F(DefaultStream, OrdersACopyThatNamesNone) {
  const auto shared = pool(kBlock);
  void* const block = must(shared->allocate(kBlock));
  slow_fill(block, 7, kBlock, nullptr);
  EXPECT_TRUE(holds(block, 7, kBlock));
}

TEST_F(DefaultStream, PutsNoBarrierBetweenBlockingStreamsWhileThePoolCanGrow) {
  const auto shared = pool(8 * kBlock);
  const InContext in(*device());
  CUstream busy = stand_in::make_stream(CU_STREAM_DEFAULT);
  CUstream other = stand_in::make_stream(CU_STREAM_DEFAULT);
  void* const kept = must(shared->allocate(kBlock));
  must(shared->deallocate(must(shared->allocate(kBlock))));
  slow_fill(kept, 1, kBlock, busy);

  must(device()->fill(must(shared->allocate(kBlock, {.stream = bare(other)})), 2, kBlock, other));
  ok(cuStreamSynchronize(other));
  EXPECT_EQ(stand_in::queued_work(), 1U);
  ok(cuStreamDestroy(busy));
  ok(cuStreamDestroy(other));
}

}  // namespace
}  // namespace snugfit::test
