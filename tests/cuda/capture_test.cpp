// Captures that nobody announces, as when a library is handed a stream and an allocator.
#include <thread>

#include "cuda/fixture.hpp"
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
  void* const older = must(allocator->allocate(kBlock));
  begin_capture(native(captured));
  must(allocator->deallocate(must(allocator->allocate(1, {.stream = captured})), captured));
  scribble(older, native(captured));
  must(allocator->deallocate(older));
  expect_kept_until_the_graph_dies(stand_in::end_capture(native(captured)));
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
  EXPECT_EQ(refused.error().report()->graph_bytes, 6 * kBlock);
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

using UnannouncedInAPool = CudaTest;

TEST_F(UnannouncedInAPool, ReusesItsOwnFreesAndWhatASynchronizeHasFinished) {
  const auto full = pool(kBlock);
  const Stream captured = stream();
  const InContext in(*device());
  const auto cycle = [&] {
    must(full->deallocate(must(full->allocate(kBlock, {.stream = captured})), captured));
  };
  cycle();
  must(captured.synchronize());
  begin_capture(native(captured));
  for (int round = 0; round < 3; ++round) cycle();
  ok(cuGraphExecDestroy(stand_in::end_capture(native(captured))));
  EXPECT_EQ(full->stats().failure_count, 0U);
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
