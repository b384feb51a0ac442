// A handle that nobody vouches for is waited for, and touched only in a call that names it.
#include <thread>

#include "device/cuda/fixture.hpp"
#include "snugfit/snugfit.h"

namespace snugfit::test {
namespace {

using BareHandle = CudaStackTest;
SNUGFIT_RUN_ON_EACH_STACK(BareHandle);

TEST_P(BareHandle, ThatIsNamedAgainSettlesTheFreesThatLeftItOut) {
  const auto allocator = make(2 * kBlock);
  const Stream first = stream();
  const Stream second = stream();
  void* const block = must(allocator->allocate(kBlock, {.stream = bare(native(first))}));
  slow_fill(block, 1, kBlock, native(first));
  must(allocator->deallocate(block, second));
  EXPECT_EQ(must(allocator->trim()), 0U);

  must(allocator->allocate(kMiB, {.stream = bare(native(first)), .shareable = true}));
  EXPECT_EQ(must(allocator->trim({.wait = true})), kBlock);
  EXPECT_EQ(stand_in::calls("cuCtxSynchronize"), 0U);
}

TEST_P(BareHandle, ThatIsGoneCostsOneWaitForTheDeviceWhenNothingElseHelps) {
  constexpr int kStreams = 4;
  const auto allocator = make(kStreams * kBlock);
  for (int index = 0; index < kStreams; ++index) {
    CUstream handle = stand_in::make_stream();  // The same handle each time.
    void* const block = must(allocator->allocate(kBlock, {.stream = bare(handle)}));
    slow_fill(block, 1, kBlock, handle);
    ok(cuStreamDestroy(handle));
    must(allocator->deallocate(block));
  }
  EXPECT_EQ(stand_in::calls("cuCtxSynchronize"), 0U);
  must(allocator->allocate(kStreams * kBlock));
  EXPECT_EQ(stand_in::queued_work(), 0U);
  EXPECT_EQ(stand_in::calls("cuCtxSynchronize"), 1U);
}

TEST_P(BareHandle, OfADeclaredUseCoversTheWorkQueuedAfterIt) {
  const auto allocator = make(kBlock);
  const Stream owner = stream();
  const Stream reader = stream();
  void* const block = must(allocator->allocate(kBlock, {.stream = owner}));
  must(allocator->record_use(block, bare(native(reader))));
  slow_fill(block, 1, kBlock, native(reader));
  must(allocator->deallocate(block, owner));
  void* const next = must(allocator->allocate(kBlock, {.stream = owner}));
  EXPECT_TRUE(keeps_new_bytes(next, kBlock, native(owner)));
}

TEST_P(BareHandle, OfAThreadThatHasEndedIsWaitedForThroughTheLegacyStream) {
  const auto allocator = make(kBlock);
  const Stream side = stream();
  void* block = nullptr;
  std::thread([&] {
    block = must(allocator->allocate(kBlock, {.stream = bare(CU_STREAM_PER_THREAD)}));
    slow_fill(block, 1, kBlock, CU_STREAM_PER_THREAD);
  }).join();
  must(allocator->deallocate(block, side));
  void* const next = must(allocator->allocate(kBlock, {.stream = side}));
  EXPECT_EQ(stand_in::calls("cuCtxSynchronize"), 0U);
  EXPECT_TRUE(keeps_new_bytes(next, kBlock, native(side)));
}

TEST_P(BareHandle, OfABlockingStreamIsWaitedForThroughTheLegacyStream) {
  const auto allocator = make(kBlock);
  const Stream side = stream();
  CUstream handle = stand_in::make_stream(CU_STREAM_DEFAULT);
  void* const block = must(allocator->allocate(kBlock, {.stream = bare(handle)}));
  slow_fill(block, 1, kBlock, handle);
  ok(cuStreamDestroy(handle));
  must(allocator->deallocate(block, side));
  void* const next = must(allocator->allocate(kBlock, {.stream = side}));
  EXPECT_EQ(stand_in::calls("cuCtxSynchronize"), 0U);
  EXPECT_TRUE(keeps_new_bytes(next, kBlock, native(side)));
}

TEST_P(BareHandle, ThatIsGoneHoldsBackNoMoreThanItsOwnBlocks) {
  const auto allocator = make(8 * kBlock);
  for (int index = 0; index < 100; ++index) {
    CUstream handle = stand_in::make_stream();
    void* const block = must(allocator->allocate(4 * kKiB, {.stream = bare(handle)}));
    ok(cuStreamDestroy(handle));
    must(allocator->deallocate(block));
  }
  EXPECT_LE(allocator->stats().held_bytes, 2 * kMiB);
}

TEST_P(BareHandle, IsNotWaitedForIfTheFreeIsPromisedToComeLast) {
  const auto allocator = make(kBlock);
  for (int index = 0; index < 3; ++index) {
    CUstream handle = stand_in::make_stream();
    void* const block = must(allocator->allocate(kBlock, {.stream = bare(handle)}));
    ok(cuStreamDestroy(handle));
    must(allocator->deallocate(block, StreamRef::bare_and_last(nullptr)));
  }
  must(allocator->trim());
  EXPECT_EQ(allocator->stats().held_bytes + stand_in::calls("cuCtxSynchronize"), 0U);
}

TEST_F(CudaTest, AFreeFromCCanPromiseToComeLast) {
  const InContext in(*device());
  snugfit_allocator* allocator = nullptr;
  ASSERT_EQ(snugfit_allocator_create("device=cuda:0", nullptr, &allocator), SNUGFIT_OK);
  auto options = SNUGFIT_INIT(snugfit_allocation_options);
  CUstream handle = stand_in::make_stream();
  options.native_stream = handle;
  void* block = nullptr;
  EXPECT_EQ(snugfit_allocate(allocator, kBlock, &options, &block), SNUGFIT_OK);
  ok(cuStreamDestroy(handle));
  EXPECT_EQ(snugfit_free_native_last(allocator, block, nullptr), SNUGFIT_OK);
  std::size_t released = 0;
  EXPECT_EQ(snugfit_trim(allocator, SNUGFIT_TRIM_WAIT, &released), SNUGFIT_OK);
  EXPECT_EQ(released, kBlock);
  EXPECT_EQ(stand_in::calls("cuCtxSynchronize"), 0U);
  snugfit_allocator_destroy(allocator);
}

}  // namespace
}  // namespace snugfit::test
