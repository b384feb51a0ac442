#include <cstring>

#include "allocator/pool/pool_fixture.hpp"
#include "support/random_programs/choices.hpp"

namespace snugfit::test {
namespace {

using Sleep = PoolTest;

TEST(HostSleep, GivesAllMemoryBackAndWakingFailsCleanlyOrRestoresAddressesAndBytes) {
  constexpr std::size_t kUnit = 16 * kKiB;
  const auto device =
      must(HostDevice::create({.page_bytes = 64 * kKiB, .capacity_bytes = 1024 * kUnit}));
  const auto pool = make_pool(device, 1024 * kUnit);
  const Group weights = must(pool->create_group());
  const Group cache = must(pool->create_group());
  const std::string wanted(400 * kUnit - 3, 'w');
  void* const kept = must(pool->allocate(wanted.size(), {.group = weights}));
  void* const discarded = must(pool->allocate(400 * kUnit, {.group = cache}));
  void* const temporary = must(pool->allocate(8 * kUnit));
  std::memcpy(kept, wanted.data(), wanted.size());

  for (int twice = 0; twice < 2; ++twice) {
    must(pool->sleep(weights));
    must(pool->sleep(cache, SleepMode::kDiscardContents));
  }
  must(pool->deallocate(temporary));
  must(pool->trim());
  EXPECT_EQ(pool->stats().held_bytes, 0U);

  void* const neighbour = must(device->allocate(900 * kUnit));
  EXPECT_TRUE(refused_for(pool->wake(weights), OutOfMemoryCause::kOutsideMemory));
  EXPECT_EQ(pool->stats().held_bytes, 0U);
  must(device->deallocate(neighbour, 900 * kUnit));

  must(pool->wake(weights));
  must(pool->wake(cache));
  EXPECT_EQ(std::memcmp(kept, wanted.data(), wanted.size()), 0);
  std::memset(discarded, 0, 400 * kUnit);
  must(pool->check_invariants());
}

TEST_F(Sleep, WaitsForTheGroupsWorkOnly) {
  open(kGiB);
  const Stream owner = new_stream();
  const Stream user = new_stream();
  const Stream unrelated = new_stream();
  const Group group = must(pool->create_group());
  write(take(64 * kMiB, {.stream = owner, .group = group}), owner);
  void* const declared = take(64 * kMiB, {.group = group});
  write(declared, user);
  must(pool->record_use(declared, user));
  leave_pending(32 * kMiB, new_stream(), group);
  const Ticket other_work = leave_pending(kPage, unrelated);
  must(pool->sleep(group, SleepMode::kDiscardContents));
  EXPECT_FALSE(device->finished(other_work));
  EXPECT_LT(held(), 32 * kMiB);
}

TEST_F(Sleep, LendsItsMemoryAndItsBlocksCanBeFreedMeanwhile) {
  open(256 * kMiB);
  const Group group = must(pool->create_group());
  const std::vector<void*> blocks = allocate_many(*pool, 2, 128 * kMiB, {.group = group});
  must(pool->sleep(group, SleepMode::kDiscardContents));
  EXPECT_TRUE(fails_with(pool->allocate(1, {.group = group}), ErrorCode::kFailedPrecondition));
  take(128 * kMiB);
  give(take(128 * kMiB));
  EXPECT_TRUE(fails_with(pool->wake(group), ErrorCode::kOutOfMemory));
  give(blocks[0]);
  must(pool->wake(group));
  must(pool->wake(group));
  write(blocks[1], StreamRef::bare(nullptr));
}

TEST_F(Sleep, AFailureOfAnyDriverCallWhileWakingLeavesTheGroupAsleep) {
  open(kGiB);
  const Group group = must(pool->create_group());
  const std::vector<void*> blocks = {take(kKiB, {.group = group}),
                                     take(40 * kMiB, {.group = group})};
  for (std::uint64_t nth = 1, failed = 1; failed > 0; ++nth) {
    must(pool->sleep(group, SleepMode::kDiscardContents));
    device->inject({.calls = Calls::kMemory, .nth = nth, .code = ErrorCode::kDeviceError});
    const Status woken = pool->wake(group);
    failed = device->clear_fault();
    ASSERT_TRUE(woken || device->usage().physical_bytes == 0) << nth;
    must(pool->wake(group));
    for (void* const block : blocks) device->complete(write(block, StreamRef::bare(nullptr)));
  }
}

TEST_F(Sleep, NeedsPagesAndAGroupThatExists) {
  open(kGiB);
  const Group group = must(pool->create_group());
  void* const survivor = take(kMiB, {.group = group});
  must(pool->release_group(group));
  for (const Group bad : {Group{}, group, Group{999}}) {
    EXPECT_FALSE(pool->sleep(bad) || pool->wake(bad) || pool->release_group(bad));
  }
  device->complete(write(survivor, StreamRef::bare(nullptr)));
  give(survivor);
  open(kGiB, PoolMode::kRegions);
  EXPECT_TRUE(fails_with(pool->sleep(must(pool->create_group())), ErrorCode::kUnsupported));
}

TEST_F(Sleep, ReleasedGroupsGiveTheirAddressesBack) {
  use_device({.address_space_bytes = 16 * kGiB});
  open(256 * kMiB);
  for (int round = 0; round < 500; ++round) {
    const Group group = must(pool->create_group());
    give(take(64 * kMiB, {.group = group}));
    must(pool->release_group(group));
  }
}

class Capture : public PoolTestInBothModes {
 protected:
  void begin(Group graph, const StreamRef& on) {
    must(pool->begin_capture(graph, on));
    must(device->set_capturing(on.native(), true));
  }
  void end(Group graph, const StreamRef& on) {
    must(device->set_capturing(on.native(), false));
    must(pool->end_capture(graph));
  }
  /// Captures a graph that allocates and frees one block, and returns that block.
  void* capture_one_block(Group graph, std::size_t bytes) {
    begin(graph, stream);
    void* const block = take(bytes, {.stream = stream});
    give(block, stream);
    end(graph, stream);
    return block;
  }
  Ticket replay(void* block, std::size_t bytes) {
    return must(device->queue_work(stream.native(), {block, bytes}));
  }

  const Stream stream = new_stream();
  const Stream other = new_stream();
};
SNUGFIT_RUN_IN_BOTH_MODES(Capture);
using PagedCapture = PoolTest;

TEST_P(Capture, AGraphReusesItsMemoryAndNobodyElseGetsItWhileItLives) {
  for (const bool bare : {false, true}) {
    open(kGiB);
    const StreamRef on = bare ? StreamRef::bare(stream.native()) : stream;
    void* const older = take(32 * kMiB, {.stream = on});
    write(older, on);
    const Group graph = must(pool->create_group());
    begin(graph, on);
    give(older, on);
    leave_pending(32 * kMiB, other);
    const std::size_t before = held();
    void* const block = take(64 * kMiB, {.stream = on});
    give(block, on);
    for (int round = 0; round < 100; ++round) {
      ASSERT_EQ(take(64 * kMiB, {.stream = on}), block);
      give(block, on);
    }
    EXPECT_LE(held() - before, 80 * kMiB);
    end(graph, on);

    must(pool->trim({.wait = true}));
    replay(older, 32 * kMiB);
    replay(block, 64 * kMiB);
    while (const auto next = pool->allocate(32 * kMiB, {.stream = other})) write(*next, other);
    EXPECT_TRUE(refused_for(pool->allocate(32 * kMiB), OutOfMemoryCause::kGraphMemory));
    must(pool->release_group(graph, on));
    write(take(64 * kMiB, {.stream = other}), other);
  }
}

TEST_P(Capture, NothingIsGivenBackOrWaitedForMeanwhile) {
  open(256 * kMiB);
  leave_pending(128 * kMiB, other);
  give(take(64 * kMiB));
  const Group graph = must(pool->create_group());
  begin(graph, stream);
  const std::uint64_t calls = device->calls(Calls::kReleasing | Calls::kHostWaits);
  (void)pool->trim({.wait = true});
  EXPECT_TRUE(fails_with(pool->allocate(256 * kMiB, {.stream = stream}), ErrorCode::kOutOfMemory));
  EXPECT_EQ(device->calls(Calls::kReleasing | Calls::kHostWaits), calls);
  end(graph, stream);
  take(256 * kMiB, {.stream = stream});
}

TEST_P(Capture, GraphsThatShareAGroupShareItsMemory) {
  open(kGiB);
  const Group graphs = must(pool->create_group());
  void* const first = capture_one_block(graphs, 64 * kMiB);
  EXPECT_EQ(capture_one_block(graphs, 64 * kMiB), first);
  EXPECT_NE(capture_one_block(must(pool->create_group()), 64 * kMiB), first);
}

TEST_P(Capture, AReleasedGraphsMemoryStaysUntilItsLastReplayEnds) {
  open(kGiB);
  const Group graph = must(pool->create_group());
  const Ticket last = replay(capture_one_block(graph, 64 * kMiB), 64 * kMiB);
  must(pool->release_group(graph, stream));
  must(pool->trim());
  EXPECT_GE(held(), 64 * kMiB);
  device->complete(last);
  must(pool->trim());
  EXPECT_EQ(held(), 0U);
}

TEST_P(Capture, ThatWasNotAnnouncedLeavesItsStreamsFreesPending) {
  open(kGiB);
  leave_pending(64 * kMiB, stream);
  must(device->set_capturing(stream.native(), true));
  write(take(64 * kMiB, {.stream = other}), other);
  must(device->set_capturing(stream.native(), false));
}

TEST_P(Capture, ThatWasNotAnnouncedDoesNotFailARequestThatFitsWithoutItsFrees) {
  open(256 * kMiB);
  leave_pending(128 * kMiB, stream);
  leave_pending(128 * kMiB, other);
  must(device->set_capturing(stream.native(), true));
  write(take(128 * kMiB, {.stream = other}), other);
  must(device->set_capturing(stream.native(), false));
}

TEST_P(Capture, ThatWasNotAnnouncedIsNamedInAFailure) {
  open(128 * kMiB);
  leave_pending(128 * kMiB, stream);
  must(device->set_capturing(stream.native(), true));
  EXPECT_TRUE(
      refused_for(pool->allocate(128 * kMiB, {.stream = other}), OutOfMemoryCause::kGraphMemory));
  must(device->set_capturing(stream.native(), false));
}

TEST_F(PagedCapture, ARefusalMeanwhileRecordsNothingOnTheDefaultStream) {
  use_device({.has_default_stream = true});
  open(64 * kMiB);
  const Stream capturing = new_stream();
  take(40 * kMiB, {.stream = capturing});
  void* const unnamed = take(4 * kKiB);
  must(device->queue_work(nullptr));
  give(unnamed);
  must(device->set_capturing(capturing.native(), true));
  const std::uint64_t events = device->calls(Calls::kRecordEvent);
  EXPECT_FALSE(pool->allocate(24 * kMiB - 4 * kKiB, {.stream = capturing}));
  EXPECT_EQ(device->calls(Calls::kRecordEvent), events);
  must(device->set_capturing(capturing.native(), false));
}

TEST_P(Capture, MayBeAnnouncedLateForAStreamThatJoins) {
  open(kGiB);
  const Ticket older = leave_pending(64 * kMiB, other);
  const Group graph = must(pool->create_group());
  begin(graph, stream);
  must(device->set_capturing(other.native(), true));
  must(pool->begin_capture(graph, other));
  EXPECT_EQ(must(pool->block_info(take(kMiB, {.stream = other}))).group, graph);
  must(device->set_capturing(other.native(), false));
  end(graph, stream);
  must(pool->trim());
  EXPECT_FALSE(device->finished(older));
}

TEST_P(Capture, AGraphsFreedBlockCanBeBroughtBackAtItsAddress) {
  open(kGiB);
  const Group graph = must(pool->create_group());
  void* const block = capture_one_block(graph, 64 * kMiB);
  const AllocationOptions inside{
      .stream = stream, .group = graph, .address = advanced(block, kMiB)};
  EXPECT_EQ(take(1000, inside), inside.address);
  EXPECT_TRUE(fails_with(pool->allocate(1000, inside), ErrorCode::kFailedPrecondition));
  EXPECT_TRUE(fails_with(pool->allocate(1000, {.address = block}), ErrorCode::kInvalidArgument));
  for (void* const outside : {take(kMiB), advanced(block, 4 * kGiB), static_cast<void*>(this)}) {
    EXPECT_FALSE(pool->allocate(1000, {.group = graph, .address = outside}));
  }
}

TEST_P(Capture, RandomGraphsReplayAmidEagerWorkWithoutTouchingAnyonesBytes) {
  struct Graph {
    Group group;
    std::vector<Touch> touches{};
  };
  open(256 * kMiB);
  SeededChoices choices(1);
  std::vector<Graph> graphs;
  std::vector<void*> eager;
  const auto pick_size = [&] { return 1 + choices.below(32 * kMiB >> choices.below(12)); };
  const auto take_or_give = [&](std::vector<void*>& blocks, const Stream& on) -> Touch {
    if (!blocks.empty() && choices.one_in(2)) {
      std::swap(blocks[choices.below(blocks.size())], blocks.back());
      give(blocks.back(), on);
      blocks.pop_back();
      return {};
    }
    const std::size_t bytes = pick_size();
    const Result<void*> block = pool->allocate(bytes, {.stream = on});
    EXPECT_TRUE(block || fails_with(block, ErrorCode::kOutOfMemory)) << block.error().message();
    if (!block) return {};
    write(blocks.emplace_back(*block), on);
    return {*block, bytes};
  };
  for (int round = 0; round < 150; ++round) {
    Graph& graph = graphs.emplace_back(Graph{must(pool->create_group())});
    std::vector<void*> captured;
    begin(graph.group, stream);
    for (int step = 0; step < 12; ++step) {
      graph.touches.push_back(take_or_give(captured, stream));
      take_or_give(eager, other);
    }
    free_many(*pool, captured);
    end(graph.group, stream);
    if (choices.one_in(4)) must(pool->trim({.wait = choices.one_in(2)}));
    for (const Graph& each : graphs) {
      for (const Touch& touch : each.touches) must(device->queue_work(stream.native(), touch));
    }
    while (graphs.size() > choices.below(4)) {
      must(pool->release_group(graphs.front().group, stream));
      graphs.erase(graphs.begin());
    }
    must(pool->check_invariants());
  }
}

TEST_P(Capture, CallsAtTheWrongMomentAreRefused) {
  open(kGiB);
  const Group graph = must(pool->create_group());
  EXPECT_TRUE(fails_with(pool->end_capture(graph), ErrorCode::kFailedPrecondition));
  EXPECT_TRUE(fails_with(pool->begin_capture(graph, {}), ErrorCode::kInvalidArgument));
  EXPECT_FALSE(pool->begin_capture(Group{999}, stream));
  begin(graph, stream);
  EXPECT_FALSE(pool->begin_capture(must(pool->create_group()), stream));
  EXPECT_FALSE(pool->release_group(graph));
  EXPECT_FALSE(pool->sleep(graph));
  end(graph, stream);
  EXPECT_EQ(device->active_captures(), 0);
}

TEST_P(Capture, EndsWithItsPool) {
  open(kGiB);
  must(pool->begin_capture(must(pool->create_group()), stream));
  pool.reset();
  EXPECT_EQ(device->active_captures(), 0);
}

TEST_F(Sleep, DoesNotKeepACaptureFromMakingRoom) {
  open(kGiB);
  const Group weights = must(pool->create_group());
  take(600 * kMiB, {.group = weights});
  must(pool->sleep(weights, SleepMode::kDiscardContents));
  take(500 * kMiB);
  give(take(500 * kMiB));
  const Stream stream = new_stream();
  must(pool->begin_capture(must(pool->create_group()), stream));
  take(100 * kMiB, {.stream = stream});
}

TEST_F(Sleep, DiscardingAGraphsMemoryKeepsEveryAddressThatAReplayUses) {
  open(kGiB);
  const Stream stream = new_stream();
  const Group graph = must(pool->create_group());
  must(pool->begin_capture(graph, stream));
  void* const block = take(64 * kMiB, {.stream = stream});
  give(block, stream);
  must(pool->end_capture(graph));
  must(pool->sleep(graph, SleepMode::kDiscardContents));
  EXPECT_EQ(held(), 0U);
  must(pool->wake(graph));
  must(device->queue_work(stream.native(), {block, 64 * kMiB}));
}

}  // namespace
}  // namespace snugfit::test
