// Faults that users of other GPU allocators report, each held to its right outcome.
#include <thread>

#include "device/cuda/fixture.hpp"

namespace snugfit::test {
namespace {

using CudaPool = CudaTest;

TEST_F(CudaPool, SleepGivesEverythingBackAndWakeFailsCleanlyOrRestores) {
  stand_in::reset({.memory_bytes = 128 * kMiB});
  const auto shared = pool(128 * kMiB);
  const Stream work = stream();
  const std::size_t bytes = 50 * kMiB;
  const Group weights = must(shared->create_group());
  const Group cache = must(shared->create_group());
  void* kept = must(shared->allocate(bytes, {.stream = work, .group = weights}));
  void* discarded = must(shared->allocate(bytes, {.stream = work, .group = cache}));
  void* freed_asleep = must(shared->allocate(kMiB, {.stream = work, .group = cache}));
  void* temporary = must(shared->allocate(kMiB));
  slow_fill(kept, 7, bytes, native(work));
  slow_fill(discarded, 8, kMiB, native(work));

  for (int again = 0; again < 2; ++again) {
    must(shared->sleep(weights));
    must(shared->sleep(cache, SleepMode::kDiscardContents));
  }
  must(shared->deallocate(freed_asleep));
  must(shared->deallocate(temporary));
  must(shared->trim());
  EXPECT_EQ(shared->stats().held_bytes, 0u);
  EXPECT_EQ(stand_in::usage().device_bytes, 0u);

  void* neighbour = must(device()->allocate(112 * kMiB));
  EXPECT_TRUE(fails_with(shared->wake(weights), ErrorCode::kOutOfMemory));
  EXPECT_EQ(stand_in::usage().device_bytes, 112 * kMiB);
  must(shared->check_invariants());
  must(device()->deallocate(neighbour, 112 * kMiB));

  must(shared->wake(weights));
  must(shared->wake(cache));
  EXPECT_TRUE(holds(kept, 7, bytes));
  EXPECT_TRUE(keeps_new_bytes(discarded, bytes, native(work)));
  must(shared->check_invariants());
}

TEST_F(CudaPool, CheckSleepRefusesWhatSleepWouldAndChangesNothing) {
  const auto shared = pool(8 * kBlock);
  const Group group = must(shared->create_group());
  slow_fill(must(shared->allocate(kBlock, {.group = group})), 1, kBlock, nullptr);
  must(shared->check_sleep(group));
  EXPECT_FALSE(must(shared->is_asleep(group)));
  EXPECT_EQ(stand_in::queued_work(), 1u);

  const auto both_refuse = [](BfcAllocator& asked, Group which, ErrorCode code, const char* why) {
    EXPECT_TRUE(fails_with(asked.check_sleep(which), code, why));
    EXPECT_TRUE(fails_with(asked.sleep(which), code, why));
  };
  both_refuse(*shared, Group{}, ErrorCode::kNotFound, "group");
  const auto regions = must(BfcAllocator::create(device(), {.mode = PoolMode::kRegions}));
  both_refuse(*regions, must(regions->create_group()), ErrorCode::kUnsupported, "regions");

  const Stream captured = stream();
  const Group graph = must(shared->create_group());
  must(shared->begin_capture(graph, captured));
  both_refuse(*shared, group, ErrorCode::kCapturing, "capture");
  must(shared->end_capture(graph));

  for (const Group each : {group, graph}) {
    void* const plain = must(shared->allocate(kBlock, {.group = each, .shareable = true}));
    both_refuse(*shared, each, ErrorCode::kFailedPrecondition, "shareable");
    must(shared->deallocate(plain));
  }
  both_refuse(*shared, graph, ErrorCode::kFailedPrecondition, "shareable");
  must(shared->check_sleep(group));
  must(shared->sleep(group));
  must(shared->check_sleep(group));
}

TEST_F(CudaPool, AGroupThatOutlivesItsGraphGivesUpItsFreeMemoryAndStillSleeps) {
  const auto full = pool(4 * kBlock);
  const Stream captured = stream();
  const Group group = must(full->create_group());
  void* const older = must(full->allocate(kBlock, {.stream = captured}));
  must(full->begin_capture(group, captured));
  void* const output = must(full->allocate(kBlock, {.stream = captured}));
  must(full->deallocate(must(full->allocate(2 * kBlock, {.stream = captured})), captured));
  must(full->deallocate(older, captured));
  EXPECT_TRUE(fails_with(full->keep_in_place(group, false), ErrorCode::kCapturing));
  must(full->end_capture(group));
  must(device()->fill(output, 5, kBlock, {}));
  EXPECT_TRUE(fails_with(full->allocate(kBlock), ErrorCode::kOutOfMemory));

  must(full->keep_in_place(group, false));
  must(full->deallocate(must(full->allocate(3 * kBlock))));
  must(full->sleep(group));
  must(full->deallocate(must(full->allocate(4 * kBlock))));
  must(full->wake(group));
  EXPECT_TRUE(holds(output, 5, kBlock));
  must(full->check_invariants());
}

TEST_F(CudaPool, AGroupThatIsKeptInPlaceGivesUpNothingUntilItIsReleased) {
  const auto full = pool(4 * kBlock);
  const Group group = must(full->create_group());
  void* const block = must(full->allocate(2 * kBlock, {.group = group}));
  must(device()->fill(block, 5, 2 * kBlock, {}));
  must(full->keep_in_place(group, true));
  must(full->deallocate(block));
  EXPECT_EQ(must(full->trim({.wait = true})), 0u);
  EXPECT_TRUE(fails_with(full->allocate(3 * kBlock), ErrorCode::kOutOfMemory));

  must(full->sleep(group));
  EXPECT_TRUE(fails_with(full->keep_in_place(group, true), ErrorCode::kFailedPrecondition, "wake"));
  must(full->wake(group));
  EXPECT_EQ(must(full->trim({.wait = true})), 0u);
  EXPECT_TRUE(holds(block, 5, 2 * kBlock));

  must(full->release_group(group));
  EXPECT_TRUE(fails_with(full->keep_in_place(group, true), ErrorCode::kNotFound));
  must(full->allocate(4 * kBlock));
  must(full->check_invariants());
}

TEST_F(CudaPool, AStreamWithADeadStreamsHandleInheritsNoBusyBlock) {
  for (const bool borrowed : {false, true}) {
    const auto tight = pool(kBlock);
    auto* const handle = static_cast<CUstream>(must(device()->create_stream()));
    std::optional<Stream> object;
    const auto name = [&] {
      return borrowed ? object.emplace(must(Stream::borrow(device(), handle))) : bare(handle);
    };
    const StreamRef first = name();
    void* block = must(tight->allocate(kBlock, {.stream = first}));
    slow_fill(block, 1, kBlock, handle);
    must(tight->deallocate(block, first));
    object.reset();
    must(device()->destroy_stream(handle));
    EXPECT_EQ(must(tight->trim()), 0u);  // The stand-in would report a use of the dead handle.

    ASSERT_EQ(must(device()->create_stream()), handle);
    EXPECT_TRUE(keeps_new_bytes(must(tight->allocate(kBlock, {.stream = name()})), kBlock, handle));
    object.reset();
    must(device()->destroy_stream(handle));
  }
}

TEST_F(CudaPool, EachThreadsPerThreadStreamIsAnotherStream) {
  const Stream borrowed = must(Stream::borrow(device(), CU_STREAM_PER_THREAD));
  for (const StreamRef mine : {bare(CU_STREAM_PER_THREAD), StreamRef(borrowed)}) {
    const auto tight = pool(kBlock);
    std::thread([&] {
      void* block = must(tight->allocate(kBlock, {.stream = mine}));
      slow_fill(block, 1, kBlock, CU_STREAM_PER_THREAD);
      must(tight->deallocate(block, mine));
    }).join();
    void* block = must(tight->allocate(kBlock, {.stream = mine}));
    EXPECT_TRUE(keeps_new_bytes(block, kBlock, CU_STREAM_PER_THREAD));
  }
}

TEST_F(CudaPool, ACaptureStaysValidAndItsGraphKeepsItsMemory) {
  for (const bool as_bare_handle : {false, true}) {
    const auto shared = pool(8 * kBlock);
    const Stream object = stream();
    const Stream other = stream();
    CUstream capturing = native(object);
    const StreamRef captured = as_bare_handle ? bare(capturing) : object;
    const InContext in(*device());
    void* older = must(shared->allocate(kBlock, {.stream = captured}));
    void* idle = must(shared->allocate(kBlock, {.stream = other}));
    slow_fill(older, 1, kBlock, capturing);
    slow_fill(idle, 1, kBlock, native(other));
    must(shared->deallocate(idle, other));

    const Group graph = must(shared->create_group());
    must(shared->begin_capture(graph, captured));
    ok(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    must(device()->fill(older, 2, kBlock, capturing));
    must(shared->deallocate(older, captured));
    void* beside = must(shared->allocate(2 * kBlock, {.stream = other}));
    const std::size_t held_before = shared->stats().held_bytes;
    void* scratch = nullptr;
    for (int round = 0; round < 100; ++round) {
      scratch = must(shared->allocate(kBlock, {.stream = captured}));
      must(device()->fill(scratch, 3, 256, capturing));
      must(shared->deallocate(scratch, captured));
    }
    EXPECT_LE(shared->stats().held_bytes, held_before + 2 * kBlock);
    must(shared->deallocate(beside, other));
    (void)shared->trim();
    CUgraphExec executable = stand_in::end_capture(capturing);
    must(shared->end_capture(graph));
    must(shared->trim({.wait = true}));

    std::vector<void*> others;
    while (const auto block = shared->allocate(kBlock, {.stream = captured})) {
      EXPECT_FALSE(overlap(*block, older, kBlock) || overlap(*block, scratch, kBlock));
      must(device()->fill(others.emplace_back(*block), 4, kBlock, capturing));
    }
    EXPECT_GE(others.size(), 5u);
    ok(cuGraphLaunch(executable, capturing));
    must(object.synchronize());
    EXPECT_TRUE(holds(older, 2, kBlock) && holds(scratch, 3, 256));
    for (void* block : others) {
      EXPECT_TRUE(holds(block, 4, kBlock));
      must(shared->deallocate(block, captured));
    }

    ok(cuGraphLaunch(executable, capturing));
    must(shared->release_group(graph, captured));
    must(shared->trim({.wait = true}));
    EXPECT_EQ(stand_in::usage().device_bytes, 0u);
  }
}

TEST_F(CudaPool, OtherAllocatorsOnAnyGpuGiveNothingBackDuringACapture) {
  const auto capturing = pool(kBlock);
  const Stream captured = stream();
  const std::shared_ptr<Allocator> others[] = {must(make_cuda_pool(1)),
                                               must(make_cuda_direct_allocator(0))};
  void* const blocks[] = {must(others[0]->allocate(kBlock)), must(others[1]->allocate(kBlock))};
  const InContext in(*device());
  const Group graph = must(capturing->create_group());
  must(capturing->begin_capture(graph, captured));
  ok(cuStreamBeginCapture(native(captured), CU_STREAM_CAPTURE_MODE_GLOBAL));
  for (const int index : {0, 1}) {
    must(others[index]->deallocate(blocks[index]));
    (void)others[index]->trim();
  }
  stand_in::end_capture(native(captured));
  must(capturing->end_capture(graph));
  for (const auto& other : others) must(other->trim());
  EXPECT_EQ(stand_in::usage().device_bytes, 0u);
}

TEST_F(CudaPool, AnUnannouncedCaptureSurvivesTheWarmPathAndGrowth) {
  const auto shared = pool(8 * kBlock);
  const Stream captured = stream();
  const InContext in(*device());
  ok(cuStreamBeginCapture(native(captured), CU_STREAM_CAPTURE_MODE_GLOBAL));
  must(shared->deallocate(must(shared->allocate(kBlock, {.stream = captured})), captured));
  void* block = must(shared->allocate(2 * kBlock));
  must(shared->deallocate(block, bare(native(captured))));
  stand_in::end_capture(native(captured));
  EXPECT_EQ(shared->stats().live_bytes, 0U);
}

TEST_F(CudaPool, AShareableBlockExportsAndIsNeverRemapped) {
  const auto shared = pool(4 * kBlock);
  const InContext in(*device());
  must(shared->deallocate(must(shared->allocate(4 * kBlock))));
  void* block = must(shared->allocate(kBlock, {.shareable = true}));
  must(device()->fill(block, 6, kBlock, {}));
  CUipcMemHandle exported;
  ok(cuIpcGetMemHandle(&exported, reinterpret_cast<CUdeviceptr>(block)));

  void* rest = must(shared->allocate(3 * kBlock));
  EXPECT_TRUE(fails_with(shared->allocate(kMiB), ErrorCode::kOutOfMemory));
  EXPECT_TRUE(fails_with(shared->allocate(kMiB, {.shareable = true}), ErrorCode::kOutOfMemory));
  must(shared->deallocate(rest));
  must(shared->trim());
  EXPECT_EQ(stand_in::usage().device_bytes, kBlock);
  EXPECT_EQ(stand_in::calls("cuMemAlloc"), 1u);
  EXPECT_TRUE(holds(block, 6, kBlock));
}

TEST_F(CudaPool, LittleAddressSpaceIsEnoughForAThousandStreams) {
  stand_in::reset({.address_space_bytes = 4096 * kMiB});
  const auto shared = pool(1024 * kMiB);
  EXPECT_EQ(shared->mode(), PoolMode::kPages);
  std::vector<Stream> streams;
  std::uint64_t reservations = 0;
  for (int index = 0; index < 1000; ++index) {
    const Stream& next = streams.emplace_back(stream());
    must(shared->deallocate(must(shared->allocate(64 * kMiB, {.stream = next})), next));
    if (index == 0) reservations = stand_in::calls("cuMemAddressReserve");
  }
  EXPECT_EQ(stand_in::calls("cuMemAddressReserve"), reservations);
}

TEST_F(CudaPool, NoAddressSpaceMeansRegions) {
  stand_in::reset({.address_space_bytes = 0});
  const auto regions = pool(8 * kBlock);
  EXPECT_EQ(regions->mode(), PoolMode::kRegions);
  EXPECT_NE(regions->fallback_reason(), "");
  EXPECT_TRUE(keeps_new_bytes(must(regions->allocate(kBlock)), kBlock, nullptr));
}

TEST_F(CudaPool, TrimLeavesPagesUnderAnotherGpusKernelAndTheContextAlone) {
  const auto gpu = open(1);
  const InContext first_gpu(*device());
  for (const std::shared_ptr<Allocator>& allocator : std::vector<std::shared_ptr<Allocator>>{
           must(make_cuda_pool(1)), must(make_cuda_direct_allocator(1))}) {
    // The null handle is the trap: it names a stream of whichever context is current.
    void* block = must(allocator->allocate(kBlock, {.stream = bare(nullptr)}));
    must(gpu->fill(block, 1, kBlock, nullptr));
    {
      const InContext second_gpu(*gpu);
      stand_in::stall(nullptr);
    }
    must(allocator->deallocate(block, bare(nullptr)));
    must(allocator->trim());
    EXPECT_EQ(stand_in::queued_work(), 1u);
    EXPECT_GE(stand_in::usage().device_bytes, kBlock);
    must(allocator->trim({.wait = true}));
    EXPECT_EQ(stand_in::usage().device_bytes, 0u);
    EXPECT_EQ(current_context(), device()->context());
  }
}

TEST_F(CudaPool, AFullPoolStitchesWhicheverPollSeesTheWorkFinish) {
  // The stand-in runs work after a few queries, so each earlier one brings that moment forward.
  for (int earlier_queries = 0; earlier_queries < 8; ++earlier_queries) {
    const auto full = pool(64 * kMiB);
    const Stream work = stream();
    std::vector<void*> blocks(64 * kMiB / kBlock);
    for (void*& block : blocks) block = must(full->allocate(kBlock, {.stream = work}));
    must(device()->fill(blocks[0], 1, kMiB, work.native()));
    for (int query = 0; query < earlier_queries; ++query) {
      if (must(device()->stream_idle(work.native())))
        must(device()->fill(blocks[0], 1, kMiB, work.native()));
    }
    for (const std::size_t index : {0, 2}) must(full->deallocate(blocks[index], work));
    void* const joined = must(full->allocate(2 * kBlock, {.synchronous = true}));
    EXPECT_FALSE(must(full->snapshot()).aliases.empty()) << earlier_queries;
    EXPECT_TRUE(keeps_new_bytes(joined, 2 * kBlock, nullptr));
  }
}

TEST_F(CudaPool, AFailureAtAnyCallOfAGrowthLeaksNothingAndTheRetrySucceeds) {
  const std::size_t bytes = 3 * kBlock;
  for (const CUresult failure : {CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_UNKNOWN}) {
    int refusals = 0;
    for (std::uint64_t nth = 1;; ++nth) {
      SCOPED_TRACE(nth);
      const auto growing = must(
          BfcAllocator::create(device(), {.limit = {8 * kBlock}, .largest_handle_bytes = kBlock}));
      stand_in::fail_call(nth, failure);
      Result<void*> block = growing->allocate(bytes);
      const bool finished = stand_in::failure_is_pending();
      stand_in::fail_call(0, failure);
      if (finished) break;
      must(growing->check_invariants());
      EXPECT_EQ(stand_in::usage().device_bytes, growing->stats().held_bytes);
      EXPECT_EQ(current_context(), nullptr);
      if (!block) {
        ++refusals;
        EXPECT_EQ(block.error().code(), failure == CUDA_ERROR_UNKNOWN ? ErrorCode::kDeviceError
                                                                      : ErrorCode::kOutOfMemory);
        block = must(growing->allocate(bytes));
      }
      // Far enough apart to touch every page.
      for (std::size_t offset = 0; offset < bytes; offset += kMiB) {
        ASSERT_TRUE(keeps_new_bytes(static_cast<char*>(*block) + offset, 8, nullptr));
      }
      must(growing->deallocate(*block));
      must(growing->trim());
      ASSERT_EQ(stand_in::usage().device_bytes, 0u);
    }
    // A pool may get past one refusal for lack of memory by trying again.
    if (failure == CUDA_ERROR_UNKNOWN) {
      EXPECT_GE(refusals, 7);
    }
  }
}

}  // namespace
}  // namespace snugfit::test
