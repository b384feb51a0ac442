// Captures that nobody announces, as when a library is handed a stream and an allocator.
#include <thread>

#include "device/cuda/fixture.hpp"
#include "snugfit/scratch.hpp"

namespace snugfit::test {
namespace {

void begin_capture(CUstream stream) {
  ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

class Unannounced : public CudaStackTest {
 protected:
  /// Replays the graph beside a new block, and then destroys it.
  void expect_kept_until_the_graph_dies(CUgraphExec graph) {
    const Stream other = stream();
    must(allocator->trim({.wait = true}));
    void* const later = must(allocator->allocate(kBlock, {.stream = other}));
    must(device()->fill(later, 7, kBlock, other.native()));
    ok(cuGraphLaunch(graph, native(other)));
    must(other.synchronize());
    EXPECT_TRUE(holds(later, 7, kBlock));
    must(allocator->deallocate(later, other));

    // A launch outlives its graph.
    ok(cuGraphLaunch(graph, native(other)));
    stand_in::stall(native(other));
    ok(cuGraphExecDestroy(graph));
    must(allocator->trim());
    EXPECT_GE(allocator->stats().held_bytes, kBlock);
    must(other.synchronize());
    must(allocator->trim({.wait = true}));
    EXPECT_EQ(allocator->stats().held_bytes, 0U);
  }

  void scribble(void* block, CUstream on) { must(device()->fill(block, 0xEE, kBlock, on)); }

  const Stream captured = stream();
  const std::shared_ptr<Allocator> allocator = make(8 * kBlock);
};
SNUGFIT_RUN_ON_EACH_STACK(Unannounced);

TEST_P(Unannounced, ScratchIsTheGraphsAfterAWarmUp) {
  for (const StreamRef& named : {StreamRef(captured), bare(native(captured))}) {
    const auto run = [&] {
      OwningScratchAllocator scratch(allocator, named);
      scribble(must(scratch.allocate(kBlock)).data(), native(captured));
    };
    run();
    begin_capture(native(captured));
    run();
    expect_kept_until_the_graph_dies(stand_in::end_capture(native(captured)));
  }
}

TEST_P(Unannounced, ABlockThatIsFreedAfterTheCaptureIsStillTheGraphs) {
  begin_capture(native(captured));
  void* const block = must(allocator->allocate(kBlock, {.stream = captured}));
  scribble(block, native(captured));
  CUgraphExec graph = stand_in::end_capture(native(captured));
  must(allocator->deallocate(block, captured));
  expect_kept_until_the_graph_dies(graph);
}

TEST_P(Unannounced, AnOlderBlockThatItFreesIsTheGraphs) {
  for (const StreamRef& named : {StreamRef(captured), bare(native(captured)), StreamRef()}) {
    void* const block = must(allocator->allocate(kBlock, {.stream = captured}));
    begin_capture(native(captured));
    scribble(block, native(captured));
    must(allocator->deallocate(block, named));
    expect_kept_until_the_graph_dies(stand_in::end_capture(native(captured)));
  }
}

TEST_P(Unannounced, AnOlderBlockThatItDeclaresIsTheGraphs) {
  void* const block = must(allocator->allocate(kBlock));
  begin_capture(native(captured));
  scribble(block, native(captured));
  must(allocator->record_use(block, captured));
  CUgraphExec graph = stand_in::end_capture(native(captured));
  must(allocator->deallocate(block));
  expect_kept_until_the_graph_dies(graph);
}

TEST_P(Unannounced, ADestructorThatKnowsNoStreamFreesForTheGraphOfItsThread) {
  for (const StreamRef& fallback : {StreamRef(), bare(nullptr), bare(CU_STREAM_PER_THREAD)}) {
    void* const older = must(allocator->allocate(kBlock));
    begin_capture(native(captured));
    must(allocator->deallocate(must(allocator->allocate(1, {.stream = captured})), captured));
    scribble(older, native(captured));
    must(allocator->deallocate(older, fallback));
    expect_kept_until_the_graph_dies(stand_in::end_capture(native(captured)));
  }
}

TEST_P(Unannounced, AStreamThatLivesOnlyAsLongAsItsCaptureIsNotTouchedAgain) {
  CUstream handle = stand_in::make_stream(CU_STREAM_DEFAULT);
  begin_capture(handle);
  void* const block = must(allocator->allocate(kBlock, {.stream = bare(handle)}));
  scribble(block, handle);
  must(allocator->deallocate(block, bare(handle)));
  CUgraphExec graph = stand_in::end_capture(handle);
  ok(cuStreamDestroy(handle));
  expect_kept_until_the_graph_dies(graph);
  EXPECT_EQ(stand_in::calls("cuCtxSynchronize"), 0U);
}

TEST_P(Unannounced, NoStreamFollowsACaptureOfThePerThreadStream) {
  begin_capture(CU_STREAM_PER_THREAD);
  void* const block = must(allocator->allocate(kBlock));
  scribble(block, CU_STREAM_PER_THREAD);
  must(allocator->deallocate(block));
  expect_kept_until_the_graph_dies(stand_in::end_capture(CU_STREAM_PER_THREAD));
}

TEST_P(Unannounced, AForkedStreamMayFreeWhatTheFirstAllocated) {
  const Stream forked = stream();
  const auto order = [](const Stream& first, const Stream& second) {
    CUevent event = stand_in::make_event(native(first));
    ok(cuStreamWaitEvent(native(second), event, 0));
    ok(cuEventDestroy(event));
  };
  begin_capture(native(captured));
  void* const block = must(allocator->allocate(kBlock, {.stream = captured}));
  order(captured, forked);
  scribble(block, native(forked));
  must(allocator->deallocate(block, forked));
  order(forked, captured);
  expect_kept_until_the_graph_dies(stand_in::end_capture(native(captured)));
}

TEST_P(Unannounced, OneThatWasAnnouncedOnlyToAnotherPoolIsFoundToo) {
  const auto told = pool(kBlock);
  const Group group = must(told->create_group());
  must(told->begin_capture(group, captured));
  begin_capture(native(captured));
  void* const block = must(allocator->allocate(kBlock, {.stream = captured}));
  scribble(block, native(captured));
  must(allocator->deallocate(block, captured));
  CUgraphExec graph = stand_in::end_capture(native(captured));
  must(told->end_capture(group));
  expect_kept_until_the_graph_dies(graph);
}

TEST_P(Unannounced, OtherThreadsCarryOnAndGiveNothingBack) {
  CUstream blocking = stand_in::make_stream(CU_STREAM_DEFAULT);
  void* const older = must(allocator->allocate(kBlock));
  begin_capture(blocking);
  std::thread([&] {
    must(allocator->deallocate(older));
    must(allocator->deallocate(must(allocator->allocate(2 * kBlock))));
    EXPECT_EQ(must(allocator->trim({.wait = true})), 0U);
  }).join();
  ok(cuGraphExecDestroy(stand_in::end_capture(blocking)));
  ok(cuStreamDestroy(blocking));
  must(allocator->trim({.wait = true}));
  EXPECT_EQ(allocator->stats().held_bytes, 0U);
}

TEST_P(Unannounced, ManyGraphsLeaveNothingBehind) {
  for (int round = 0; round < 100; ++round) {
    begin_capture(native(captured));
    must(allocator->deallocate(must(allocator->allocate(kBlock, {.stream = captured})), captured));
    ok(cuGraphExecDestroy(stand_in::end_capture(native(captured))));
  }
  EXPECT_LE(stand_in::usage().streams, 3U);
  must(allocator->allocate(8 * kBlock));
}

TEST_P(Unannounced, AFailureNamesTheGraphAndBlocksForNothing) {
  begin_capture(native(captured));
  must(
      allocator->deallocate(must(allocator->allocate(6 * kBlock, {.stream = captured})), captured));
  CUgraphExec graph = stand_in::end_capture(native(captured));
  const Result<void*> refused = allocator->allocate(4 * kBlock);
  ASSERT_FALSE(refused);
  EXPECT_EQ(refused.error().report()->cause, OutOfMemoryCause::kGraphMemory);
  EXPECT_EQ(refused.error().report()->graph_bytes, allocator->stats().held_bytes);
  EXPECT_EQ(allocator->stats().host_waits, 0U);
  ok(cuGraphExecDestroy(graph));
  must(allocator->allocate(8 * kBlock));
}

TEST_P(Unannounced, AGraphThatCannotBeWatchedKeepsItsMemoryForGood) {
  for (const char* const call : {"cuUserObjectCreate", "cuGraphRetainUserObject"}) {
    const std::size_t held = allocator->stats().held_bytes;
    begin_capture(native(captured));
    stand_in::fail_call(1, CUDA_ERROR_NOT_SUPPORTED, call);
    must(allocator->deallocate(must(allocator->allocate(kBlock, {.stream = captured})), captured));
    ok(cuGraphExecDestroy(stand_in::end_capture(native(captured))));
    must(allocator->trim({.wait = true}));
    EXPECT_GE(allocator->stats().held_bytes, held + kBlock);
  }
}

TEST_P(Unannounced, ALookAtAnotherThreadsCaptureAttachesNothingToIt) {
  void* const older = must(allocator->allocate(kBlock, {.stream = captured}));
  begin_capture(native(captured));
  std::thread([&] {
    must(allocator->deallocate(older));
    EXPECT_EQ(must(allocator->trim({.wait = true})), 0U);
  }).join();
  ok(cuGraphExecDestroy(stand_in::end_capture(native(captured))));
  EXPECT_EQ(stand_in::calls("cuUserObjectCreate"), 0U);
}

using UnannouncedOnAFullDevice = CudaStackTest;
INSTANTIATE_TEST_SUITE_P(, UnannouncedOnAFullDevice,
                         testing::Values("mode=pages", "mode=regions", "allocator=direct"));

TEST_P(UnannouncedOnAFullDevice, GetsTheMemoryOfItsWarmUpAndReusesItsOwn) {
  CUstream handle = stand_in::make_stream();
  for (const bool borrows_each_time : {false, true}) {
    const auto full = make(kBlock);
    const Stream lasting = must(Stream::borrow(device(), handle));
    const auto layer = [&] {
      const Stream passing = must(Stream::borrow(device(), handle));
      const Stream& named = borrows_each_time ? passing : lasting;
      must(full->deallocate(must(full->allocate(kBlock, {.stream = named})), named));
    };
    layer();
    ok(cuStreamSynchronize(handle));
    begin_capture(handle);
    for (int round = 0; round < 3; ++round) layer();
    ok(cuGraphExecDestroy(stand_in::end_capture(handle)));
    must(full->trim());
    EXPECT_EQ(full->stats().held_bytes, 0U);
  }
  EXPECT_EQ(stand_in::calls("cuCtxSynchronize"), 0U);
  ok(cuStreamDestroy(handle));
}

using UnannouncedInAPool = CudaTest;

TEST_F(UnannouncedInAPool, AnAnnouncedStreamMayComeByItsBareHandle) {
  const auto trusting = must(
      BfcAllocator::create(device(), {.limit = {4 * kBlock}, .captures = Captures::kAnnounced}));
  const Stream captured = stream();
  const StreamRef alias = bare(native(captured));
  const InContext in(*device());
  const Group group = must(trusting->create_group());
  must(trusting->begin_capture(group, captured));
  begin_capture(native(captured));
  void* const scratch = must(trusting->allocate(kBlock, {.stream = alias}));
  must(trusting->deallocate(scratch, alias));
  CUgraphExec graph = stand_in::end_capture(native(captured));
  must(trusting->end_capture(group));
  EXPECT_FALSE(overlap(must(trusting->allocate(kBlock, {.stream = alias})), scratch, kBlock));
  ok(cuGraphExecDestroy(graph));
}

TEST_F(UnannouncedInAPool, OfHostMemoryIsFoundOnTheGpusStream) {
  const auto host = must(open_allocator("device=host,limit=64MiB")).top;
  const Stream captured = stream();
  const InContext in(*device());
  void* const block = must(host->allocate(kBlock, {.stream = captured}));
  begin_capture(native(captured));
  must(host->deallocate(block, captured));
  CUgraphExec graph = stand_in::end_capture(native(captured));
  EXPECT_FALSE(overlap(must(host->allocate(kBlock, {.stream = captured})), block, kBlock));
  ok(cuGraphExecDestroy(graph));
}

TEST_F(UnannouncedInAPool, OfAnotherLibraryIsNotBrokenByAWholeDeviceStream) {
  const auto shared = pool(4 * kBlock);
  const Stream first = must(Stream::borrow(device(), nullptr, FreesWaitFor::kTheWholeDevice));
  const Stream theirs = stream();
  const InContext in(*device());
  must(shared->deallocate(must(shared->allocate(kBlock, {.stream = first})), first));
  begin_capture(native(theirs));
  must(shared->allocate(2 * kBlock, {.synchronous = true}));
  EXPECT_EQ(must(shared->trim({.wait = true})), 0U);
  ok(cuGraphExecDestroy(stand_in::end_capture(native(theirs))));
}

TEST_F(UnannouncedInAPool, AStreamThatAnotherThreadUsesIsLeftAloneWhileThePoolCanGrow) {
  const auto shared = pool(8 * kBlock);
  const Stream theirs = stream();
  const Stream ours = stream();
  std::thread([&] {
    must(shared->deallocate(must(shared->allocate(kBlock, {.stream = theirs})), theirs));
  }).join();
  must(shared->allocate(kBlock, {.stream = ours}));
  EXPECT_EQ(stand_in::calls("cuStreamQuery") + stand_in::calls("cuEventRecord"), 0U);
  must(shared->allocate(7 * kBlock, {.stream = ours}));
}

TEST_F(UnannouncedInAPool, KeepsItsAddressesThroughSleep) {
  const auto shared = pool(4 * kBlock);
  const Stream captured = stream();
  const InContext in(*device());
  const Group group = must(shared->create_group());
  begin_capture(native(captured));
  void* const block = must(shared->allocate(kBlock, {.stream = captured, .group = group}));
  must(device()->fill(block, 3, kBlock, captured.native()));
  must(shared->deallocate(block, captured));
  CUgraphExec graph = stand_in::end_capture(native(captured));

  must(shared->sleep(group));
  EXPECT_EQ(shared->stats().held_bytes, 0U);
  must(shared->wake(group));
  ok(cuGraphLaunch(graph, native(captured)));
  must(captured.synchronize());
  EXPECT_TRUE(holds(block, 3, kBlock));
  ok(cuGraphExecDestroy(graph));
}

TEST_F(UnannouncedInAPool, IsNotLookedForIfTheCallerAnnouncesThemAll) {
  const auto trusting =
      must(BfcAllocator::create(device(), {.limit = {kBlock}, .captures = Captures::kAnnounced}));
  const Stream work = stream();
  for (const StreamRef& named : {StreamRef(work), StreamRef()}) {
    must(trusting->deallocate(must(trusting->allocate(kBlock, {.stream = named})), named));
    const std::uint64_t calls = stand_in::calls();
    must(trusting->deallocate(must(trusting->allocate(kBlock, {.stream = named})), named));
    EXPECT_EQ(stand_in::calls(), calls);
  }
}

}  // namespace
}  // namespace snugfit::test
