// Blocks that a full pool serves through views, beside everything else that the pool does.
#include <atomic>
#include <barrier>

#include "allocator/pool/pool_fixture.hpp"
#include "core/status.hpp"

namespace snugfit::test {
namespace {

constexpr std::size_t kLimit = 256 * kMiB;
constexpr std::size_t kHole = 32 * kMiB;

class Views : public PoolTest {
 protected:
  /// Fills the pool, and frees every second block under queued work if there is a stream.
  void make_holes(const StreamRef& stream = {}) {
    blocks = allocate_many(*pool, kLimit / kHole, kHole, {.stream = stream});
    for (std::size_t index = 0; index < blocks.size(); index += 2) {
      if (!stream.is_none()) write(blocks[index], stream);
      give(blocks[index], stream);
    }
  }
  void open_with_holes(const StreamRef& stream = {}) {
    open(kLimit);
    make_holes(stream);
  }
  void free_the_rest() { free_many(*pool, {blocks.begin() + 1, blocks.end()}, 2); }

  std::size_t aliased_bytes() const {
    const SimulatedUsage usage = device->usage();
    return usage.mapped_bytes - usage.physical_bytes;
  }
  bool is_in_a_view(const void* block) const {
    return std::ranges::any_of(must(pool->snapshot()).aliases, [&](const AliasInfo& alias) {
      return detail::to_address(block) - detail::to_address(alias.address) < alias.bytes;
    });
  }
  std::uint64_t memory_calls() const { return device->calls(Calls::kMemory); }

  std::vector<void*> blocks;
};

TEST_F(Views, ScatteredMemoryServesARequestWithNothingUnmappedAndNoWait) {
  const Stream stalled = new_stream();
  open_with_holes(stalled);
  void* const block = take(4 * kHole, {.stream = stalled, .allow_host_wait = false});
  write(block, stalled);
  EXPECT_TRUE(is_in_a_view(block));
  EXPECT_EQ(device->calls(Calls::kReleasing | Calls::kHostWaits), 0U);
  EXPECT_EQ(held(), kLimit);
  EXPECT_EQ(pool->stats().live_bytes, kLimit);
  EXPECT_TRUE(refused_for(pool->allocate(1), OutOfMemoryCause::kTooMuchLiveData));
}

TEST_F(Views, AnyPartOfOneServesAgainWithNoDriverCall) {
  open_with_holes();
  void* const whole = take(4 * kHole);
  give(whole);
  const std::uint64_t calls = memory_calls();
  EXPECT_EQ(take(2 * kHole - kMiB), whole);
  EXPECT_TRUE(is_in_a_view(take(2 * kHole)));
  EXPECT_EQ(memory_calls(), calls);
}

TEST_F(Views, ALargerRequestMapsOnlyWhatTheViewLacks) {
  open_with_holes();
  void* const first = take(2 * kHole);
  give(first);
  EXPECT_EQ(take(3 * kHole), first);
  EXPECT_EQ(aliased_bytes(), 3 * kHole);
}

TEST_F(Views, TheLastOfTheLimitIsTakenFirst) {
  open(kLimit + kHole);
  make_holes();
  EXPECT_TRUE(is_in_a_view(take(5 * kHole)));
  EXPECT_EQ(device->calls(Calls::kReleasing), 0U);
}

TEST_F(Views, ARequestThatCannotFitMapsAndTakesNothing) {
  open(kLimit + kHole);
  make_holes();
  const std::uint64_t calls = memory_calls();
  EXPECT_FALSE(pool->allocate(5 * kHole + kPage));
  EXPECT_EQ(memory_calls(), calls);
}

TEST_F(Views, TheEndsOfHandlesThatAreInUseCount) {
  open(4 * kPage);
  const std::vector<void*> parts = {take(kPage + kPage / 4), take(kPage * 3 / 4), take(kPage),
                                    take(kPage * 3 / 4)};
  give(parts[1]);
  give(parts[3]);
  void* const pin = take(kPage * 3 / 4 + kMinAlignment);
  EXPECT_EQ(pin, parts[3]);
  give(pin);
  EXPECT_TRUE(is_in_a_view(take(kPage * 7 / 4)));
}

TEST_F(Views, AlignmentHolds) {
  open_with_holes();
  give(take(3 * kHole));
  take(kHole + kMiB + kKiB);
  void* const block = take(kHole + kMiB, {.alignment = 8 * kMiB});
  EXPECT_TRUE(is_in_a_view(block));
  EXPECT_EQ(detail::to_address(block) % (8 * kMiB), 0U);
}

TEST_F(Views, SmallBlocksIdlePagesServeFromSeveralSpans) {
  use_device({.capacity_bytes = kLimit});
  open(kLimit);
  free_many(*pool, allocate_many(*pool, kLimit / kMiB, kMiB));
  EXPECT_TRUE(is_in_a_view(take(kLimit)));
}

TEST_F(Views, AnotherStreamsPiecesAreWaitedForOnTheDevice) {
  const Stream first = new_stream();
  const Stream second = new_stream();
  open_with_holes(first);
  const Ticket work = leave_pending(4 * kHole, first);
  write(take(4 * kHole, {.stream = second}), second);
  EXPECT_TRUE(must(device->ordered_before(work, second.native())));
  EXPECT_EQ(device->calls(Calls::kHostWaits), 0U);
}

TEST_F(Views, AStitchPassesAStalledStreamsMemoryOverIfItCan) {
  const Stream stalled = new_stream();
  const Stream other = new_stream();
  for (const std::size_t pending : {0, 2, 4, 6}) {
    open(kLimit);
    blocks = allocate_many(*pool, kLimit / kHole, kHole);
    const Ticket work = write(blocks[pending], stalled);
    for (std::size_t index = 0; index < blocks.size(); index += 2) {
      give(blocks[index], index == pending ? stalled : StreamRef());
    }
    take(3 * kHole, {.stream = other});
    EXPECT_FALSE(must(device->ordered_before(work, other.native()))) << pending;
  }
}

TEST_F(Views, DeclaredUseHoldsBackEveryPiece) {
  const Stream owner = new_stream();
  const Stream reader = new_stream();
  open_with_holes();
  void* const block = take(4 * kHole, {.stream = owner});
  const Ticket work = write(block, reader);
  must(pool->record_use(block, reader));
  must(pool->check_invariants());
  give(block, owner);
  EXPECT_EQ(must(pool->trim()), 0U);
  for (int hole = 0; hole < 4; ++hole) write(take(kHole, {.stream = owner}), owner);
  EXPECT_TRUE(must(device->ordered_before(work, owner.native())));
}

TEST_F(Views, ABlockOutlivesItsStream) {
  open_with_holes();
  void* const block = take(4 * kHole, {.stream = new_stream()});
  must(pool->trim());
  give(block);
  must(pool->trim());
  EXPECT_EQ(device->usage().events, 0U);
}

TEST_F(Views, ATrimTakesIdleHandlesOutOfAViewThatIsInUse) {
  const Stream stream = new_stream();
  open_with_holes();
  give(take(4 * kHole));
  void* const block = take(2 * kHole, {.stream = stream});
  write(block, stream);
  EXPECT_EQ(must(pool->trim()), 2 * kHole);
  EXPECT_EQ(aliased_bytes(), 2 * kHole);
  write(block, stream);
  give(block, stream);
  free_the_rest();
  must(pool->trim({.wait = true}));
  EXPECT_EQ(device->usage().mapped_bytes, 0U);
}

TEST_F(Views, TheReleasePolicyGivesTheirMemoryBack) {
  open({.limit = {kLimit}, .release = {.idle_time = std::chrono::milliseconds(50)}});
  ASSERT_TRUE(eventually([&] {
    make_holes();
    void* const block = take(4 * kHole);
    const bool was_stitched = is_in_a_view(block);
    give(block);
    free_the_rest();
    return was_stitched;
  }));
  EXPECT_TRUE(eventually([&] { return device->usage().mapped_bytes + held() == 0; }));
}

TEST_F(Views, APoolThatSharesTheBudgetGetsTheirMemory) {
  const auto budget = std::make_shared<Budget>(kLimit);
  open({.limit = {.budget = budget}});
  const auto other = must(BfcAllocator::create(device, {.limit = {.budget = budget}}));
  make_holes();
  give(take(4 * kHole));
  must(other->allocate(4 * kHole));
  EXPECT_EQ(device->usage().physical_bytes, kLimit);
  EXPECT_EQ(aliased_bytes(), 0U);
}

TEST_F(Views, GroupsHaveNoneAndTakeTheirMemoryToWake) {
  open(kLimit);
  const Group group = must(pool->create_group());
  blocks = allocate_many(*pool, 8, kHole, {.group = group});
  free_many(*pool, blocks, 2);
  give(take(4 * kHole, {.group = group}));
  EXPECT_EQ(aliased_bytes(), 0U);
  must(pool->sleep(group));
  make_holes();
  give(take(4 * kHole));
  EXPECT_EQ(aliased_bytes(), 4 * kHole);
  must(pool->wake(group));
  EXPECT_EQ(aliased_bytes(), 0U);
}

TEST_F(Views, ADeviceThatRefusedIsNotAskedAgainOnEachStep) {
  use_device({.capacity_bytes = 4 * kGiB});
  open(PoolOptions{});
  must(device->set_neighbour_bytes(4 * kGiB - kLimit - kHole));
  make_holes();
  give(take(4 * kHole));
  const std::uint64_t calls = memory_calls();
  give(take(4 * kHole));
  EXPECT_EQ(memory_calls(), calls);
  must(device->set_neighbour_bytes(0));
  EXPECT_FALSE(is_in_a_view(take(kGiB)));
}

TEST_F(Views, ADeviceThatRefusedIsAskedAgainBeforeOneStreamWaitsForAnother) {
  for (const std::size_t bytes : {kHole, kKiB}) {
    use_device({.capacity_bytes = 4 * kGiB});
    open(PoolOptions{});
    must(device->set_neighbour_bytes(4 * kGiB - kLimit));
    make_holes();
    const Stream first = new_stream();
    const Stream second = new_stream();
    leave_pending(4 * kHole, first);
    must(device->set_neighbour_bytes(0));
    take(bytes, {.stream = second});
    EXPECT_EQ(device->calls(Calls::kWaitEvent), 0U) << bytes;
    close();
  }
}

TEST_F(Views, PagesMoveIfTheyAreOffOrTheDeviceCannotOrAStitchFails) {
  for (const int reason : {0, 1, 2}) {
    use_device({.maps_handles_twice = reason != 1});
    open({.limit = {kLimit}, .views = reason != 0});
    make_holes();
    if (reason == 2) device->inject({.calls = Calls::kGrantAccess});
    take(4 * kHole);
    EXPECT_EQ(aliased_bytes(), 0U) << reason;
    close();
  }
}

TEST_F(Views, FiguresCountEachByteOnceAndShowTheAddressInUse) {
  open_with_holes();
  void* const block = take(3 * kHole, {.tag = Tag("stitched")});
  const Snapshot snapshot = must(pool->snapshot());
  std::size_t bytes = 0;
  for (const BlockInfo& each : snapshot.blocks) bytes += each.granted_bytes;
  EXPECT_EQ(bytes, kLimit);
  EXPECT_EQ(std::ranges::count(snapshot.blocks, block, &BlockInfo::address), 1);
  EXPECT_EQ(snapshot.regions.size() * kPage, kLimit);
  EXPECT_EQ(must(pool->block_info(block)).tag.name(), "stitched");
  const Result<void*> refused = pool->allocate(2 * kHole);
  ASSERT_TRUE(refused_for(refused, OutOfMemoryCause::kTooMuchLiveData));
  EXPECT_EQ(refused.error().report()->live_bytes, 7 * kHole);
}

TEST_F(Views, MisuseIsNamedAndFreesNothing) {
  open_with_holes();
  auto* const block = static_cast<std::byte*>(take(4 * kHole));
  EXPECT_EQ(pool->deallocate(block + kHole).error().code(), ErrorCode::kInteriorPointer);
  EXPECT_EQ(pool->deallocate(blocks[0]).error().code(), ErrorCode::kDoubleFree);
  EXPECT_EQ(pool->stats().live_bytes, kLimit);
  give(block);
  EXPECT_EQ(pool->deallocate(block).error().code(), ErrorCode::kDoubleFree);
}

class ManyViews : public Views {
 protected:
  /// Frees two pages that no view has side by side, and asks for both as one block.
  void* stitch_a_pair(std::size_t turn, const StreamRef& stream) {
    const std::size_t first = turn % (kPages / 2) * 2;
    const std::size_t second = (first + 2 + turn / (kPages / 2) * 2) % kPages;
    give(blocks[first], stream);
    give(blocks[second], stream);
    void* const pair = take(2 * kPage, {.stream = stream});
    write(pair, stream);
    give(pair, stream);
    blocks[std::min(first, second)] = take(kPage, {.stream = stream});
    blocks[std::max(first, second)] = take(kPage, {.stream = stream});
    return pair;
  }
  void fill(const StreamRef& stream) {
    open(kPages * kPage);
    blocks = allocate_many(*pool, kPages, kPage, {.stream = stream});
  }

  static constexpr std::size_t kPages = 64;
  static constexpr std::size_t kTurns = 600;
};

TEST_F(ManyViews, IdleOnesGoOnceTheirWorkHasFinishedAndNeverMakeTheHostWait) {
  const Stream stream = new_stream();
  fill(stream);
  for (std::size_t turn = 0; turn < kTurns / 2; ++turn) stitch_a_pair(turn, stream);
  EXPECT_GT(aliased_bytes(), (4 * kPages + 2) * kPage);
  EXPECT_EQ(device->calls(Calls::kUnmap | Calls::kHostWaits), 0U);
  for (std::size_t turn = kTurns / 2; turn < kTurns; ++turn) {
    device->complete_all();
    stitch_a_pair(turn, stream);
  }
  EXPECT_LE(aliased_bytes(), (4 * kPages + 2) * kPage);
}

TEST_F(ManyViews, TheyLeaveAddressesForGroups) {
  use_device({.address_space_bytes = 4 * kPages * kPage});
  const Stream stream = new_stream();
  fill(stream);
  for (std::size_t turn = 0; turn < kPages * 3 / 4; ++turn) stitch_a_pair(turn, stream);
  EXPECT_GT(aliased_bytes(), 0U);
  free_many(*pool, blocks);
  take(kPages * kPage, {.group = must(pool->create_group())});
}

TEST_F(ManyViews, AGraphKeepsTheViewOfABlockThatWasFreedInItsCapture) {
  for (const bool is_announced : {true, false}) {
    SCOPED_TRACE(is_announced);
    const Stream stream = new_stream();
    const Stream captured = new_stream();
    open((kPages + 4) * kPage);
    const std::vector<void*> apart = allocate_many(*pool, 4, kPage);
    blocks = allocate_many(*pool, kPages, kPage, {.stream = stream});
    free_many(*pool, apart, 2);
    void* const block = take(2 * kPage, {.stream = captured});
    ASSERT_TRUE(is_in_a_view(block));

    const Group graph = must(pool->create_group());
    if (is_announced) must(pool->begin_capture(graph, captured));
    must(device->set_capturing(captured.native(), true));
    std::shared_ptr<void> held_graph = must(device->hold_graph(captured.native()));
    give(block, captured);
    must(device->set_capturing(captured.native(), false));
    if (is_announced) must(pool->end_capture(graph));

    const auto crowd_out = [&] {
      for (std::size_t turn = 0; turn < kTurns; ++turn) {
        must(device->complete_stream(stream.native()));
        stitch_a_pair(turn, stream);
      }
    };
    // Another view could take the same addresses, so the replay alone would not notice.
    const Subscription watch = device->observe({.releasing = [&](void* address, std::size_t) {
      EXPECT_FALSE(held_graph && address == block);
    }});
    crowd_out();
    must(device->queue_work(captured.native(), {block, 2 * kPage}));  // A replay.
    EXPECT_FALSE(pool->allocate(kPage));
    device->complete_all();
    held_graph.reset();
    must(pool->release_group(graph));
    take(2 * kPage);
    close();
  }
}

TEST_F(Views, AnUnannouncedCaptureGetsScatteredMemory) {
  const Stream stream = new_stream();
  open_with_holes();
  must(device->set_capturing(stream.native(), true));
  const std::shared_ptr<void> graph = must(device->hold_graph(stream.native()));
  void* const block = take(4 * kHole, {.stream = stream});
  give(block, stream);
  must(device->set_capturing(stream.native(), false));
  EXPECT_EQ(must(pool->trim()), 0U);
  must(device->queue_work(stream.native(), {block, 4 * kHole}));
}

TEST_F(Views, ThreadsInShardsOfTheirOwnStitchSideBySide) {
  open(kLimit);
  std::atomic<bool> saw_a_view = false;
  std::barrier together(4);  // Threads that took turns would leave each other room.
  run_threads(4, [&](int) {
    const detail::ScopeExit leave([&] { together.arrive_and_drop(); });
    const Stream stream = new_stream();
    for (int round = 0; round < 300; ++round) {
      for (int spin = 0; spin < 200; ++spin) give(take(kKiB, {.stream = stream}), stream);
      const std::vector<void*> own = allocate_many(*pool, 14, 2 * kPage, {.stream = stream});
      together.arrive_and_wait();
      for (std::size_t index = 0; index < own.size(); index += 2) give(own[index], stream);
      void* const large = take(12 * kPage, {.stream = stream});
      write(large, stream);
      if (!saw_a_view && is_in_a_view(large)) saw_a_view = true;
      together.arrive_and_wait();
      give(large, stream);
      for (std::size_t index = 1; index < own.size(); index += 2) give(own[index], stream);
    }
  });
  EXPECT_TRUE(saw_a_view);
}

}  // namespace
}  // namespace snugfit::test
