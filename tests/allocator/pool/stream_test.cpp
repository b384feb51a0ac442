#include <algorithm>

#include "allocator/pool/pool_fixture.hpp"

// The simulated device notes any unordered work on the same bytes, and each test ends by checking
// that it noted none. So a plain write() is an assertion too.
namespace snugfit::test {
namespace {

using Streams = PoolTestInBothModes;
SNUGFIT_RUN_IN_BOTH_MODES(Streams);
using PagedStreams = PoolTest;

TEST_P(Streams, AFreedBlockIsReusedOnItsOwnStreamWithNoDriverCall) {
  open(kGiB);
  const Stream stream = new_stream();
  leave_pending(64 * kMiB, stream);
  const std::uint64_t calls = device->calls();
  for (int round = 0; round < 100; ++round) leave_pending(64 * kMiB, stream);
  EXPECT_EQ(device->calls(), calls);
}

TEST_P(Streams, BelowTheLimitGrowthIsPreferredToWaiting) {
  open(kGiB);
  const Stream first = new_stream();
  const Stream second = new_stream();
  const Ticket work = leave_pending(64 * kMiB, first);
  leave_pending(64 * kMiB, second);
  EXPECT_FALSE(must(device->ordered_before(work, second.native())));
}

TEST_P(Streams, APendingBlockThatFitsIsReusedBehindADeviceWait) {
  open({.limit = {128 * kMiB}, .mode = GetParam(), .preallocate = true});
  const Stream owner = new_stream();
  const Stream busy = new_stream();
  take(16 * kMiB);
  void* const block = take(112 * kMiB, {.stream = owner});
  const Ticket use = write(block, busy);
  must(pool->record_use(block, busy));
  give(block, owner);
  write(take(100 * kMiB, {.stream = owner}), owner);
  EXPECT_TRUE(must(device->ordered_before(use, owner.native())));
  EXPECT_EQ(device->calls(Calls::kHostWaits), 0U);
}

TEST_P(Streams, AHostThatRunsAheadOfDeclaredUsesNeitherFailsNorWaits) {
  open(256 * kMiB);
  const Stream owner = new_stream();
  const Stream user = new_stream();
  for (int round = 0; round < 100; ++round) {
    void* const block = take(64 * kMiB, {.stream = owner});
    write(block, owner);
    must(user.wait_for(owner));
    write(block, user);
    must(pool->record_use(block, user));
    give(block, owner);
  }
  EXPECT_EQ(device->calls(Calls::kHostWaits), 0U);
  EXPECT_EQ(pool->stats().host_waits, 0U);
}

TEST_P(Streams, MemoryIsNotStrandedOnAnIdleStream) {
  open(8 * kGiB);
  const Stream first = new_stream();
  const Stream second = new_stream();
  device->complete(leave_pending(500 * kMiB, first));
  const std::size_t before = held();
  write(take(500 * kMiB, {.stream = second}), second);
  EXPECT_EQ(held(), before);
  EXPECT_LE(before, 512 * kMiB);
}

TEST_P(Streams, AFreeOnAnotherStreamWaitsForBoth) {
  open(64 * kMiB);
  const Stream owner = new_stream();
  const Stream freer = new_stream();
  const Stream heir = new_stream();
  void* const block = take(64 * kMiB, {.stream = owner});
  must(device->queue_work(owner.native(), {block, kMiB}));
  must(device->queue_work(freer.native(), {advanced(block, kMiB), kMiB}));
  give(block, freer);
  write(take(64 * kMiB, {.stream = heir}), heir);
}

TEST_P(Streams, ARecycledHandleInheritsNothingUnordered) {
  for (const bool bare : {false, true}) {
    open(64 * kMiB);
    NativeStream last = nullptr;
    for (int round = 0; round < 3; ++round) {
      const Stream stream = new_stream();
      ASSERT_TRUE(last == nullptr || last == stream.native());
      last = stream.native();
      leave_pending(64 * kMiB, bare ? StreamRef::bare(last) : stream);
    }
    EXPECT_EQ(must(pool->trim({.wait = true})), 64 * kMiB) << "the dead handle is not needed";
  }
}

TEST_P(Streams, ABlockMayOutliveItsStream) {
  open(64 * kMiB);
  std::optional<Stream> stream = new_stream();
  void* const block = take(64 * kMiB, {.stream = *stream});
  const Ticket work = write(block, *stream);
  stream.reset();
  give(block);
  take(64 * kMiB);
  EXPECT_TRUE(device->finished(work));
}

TEST_P(Streams, ThatComeAndGoLeaveNoEventsBehind) {
  open(kGiB);
  for (int round = 0; round < 2000; ++round) device->complete(leave_pending(kMiB, new_stream()));
  EXPECT_LE(device->usage().events, 200U);
  EXPECT_LE(held(), 8 * kMiB);
}

TEST_P(Streams, TrimUnmapsNothingUnderRunningWork) {
  open(kGiB);
  const Stream stream = new_stream();
  const Ticket work = leave_pending(64 * kMiB, stream);
  must(pool->trim());
  EXPECT_GE(held(), 64 * kMiB);
  EXPECT_EQ(must(pool->snapshot()).blocks.front().state, BlockState::kPending);
  EXPECT_FALSE(device->finished(work));
  device->complete(work);
  must(pool->trim());
  EXPECT_EQ(held(), 0U);
  leave_pending(64 * kMiB, stream);
  must(pool->trim({.wait = true}));
  EXPECT_EQ(held(), 0U);
}

TEST_P(Streams, DestroyingThePoolWaitsForWorkOnFreedAndLiveBlocks) {
  open(kGiB);
  const Stream first = new_stream();
  const Stream second = new_stream();
  leave_pending(64 * kMiB, first);
  write(take(64 * kMiB, {.stream = second}), second);
  pool.reset();
}

TEST_P(Streams, OfAnotherDeviceAreWaitedForOnThatDevice) {
  open(64 * kMiB);
  const auto other = must(SimulatedDevice::create({.ordinal = 1}));
  const Stream remote = must(Stream::create(other));
  const Stream local = new_stream();
  void* const block = take(64 * kMiB, {.stream = local});
  const Ticket use = must(other->queue_work(remote.native()));
  must(pool->record_use(block, remote));
  give(block, local);
  EXPECT_EQ(must(pool->trim()), 0U);
  take(64 * kMiB, {.stream = local});
  EXPECT_TRUE(must(device->ordered_before(use, local.native())));
  EXPECT_EQ(other->violations(), kNoViolations);
}

TEST_F(PagedStreams, ScatteredPendingFreesAreWaitedForUnlessThatIsForbidden) {
  open({.limit = {256 * kMiB}, .views = false});
  const Stream stalled = new_stream();
  const std::vector<void*> blocks = allocate_many(*pool, 8, 32 * kMiB, {.stream = stalled});
  for (void* const block : blocks) write(block, stalled);
  free_many(*pool, blocks, 2);

  const Result<void*> refused =
      pool->allocate(128 * kMiB, {.stream = stalled, .allow_host_wait = false});
  ASSERT_TRUE(refused_for(refused, OutOfMemoryCause::kPendingFrees));
  EXPECT_EQ(refused.error().report()->pending_bytes, 128 * kMiB);
  EXPECT_EQ(device->calls(Calls::kHostWaits), 0U);

  write(take(128 * kMiB, {.stream = stalled}), stalled);
  EXPECT_EQ(pool->stats().host_waits, 1U);
  EXPECT_EQ(device->calls(Calls::kHostWaits), 1U);
}

TEST_F(PagedStreams, FinishedPagesAreMovedBeforeAnyHostWait) {
  open(256 * kMiB);
  const Stream stalled = new_stream();
  const std::vector<void*> blocks = allocate_many(*pool, 8, 32 * kMiB);
  write(blocks[0], stalled);
  give(blocks[0], stalled);
  free_many(*pool, {blocks[2], blocks[4], blocks[6]});
  write(take(96 * kMiB, {.stream = stalled}), stalled);
  EXPECT_EQ(device->calls(Calls::kHostWaits), 0U);
}

TEST(HostStreams, ASlowDeclaredReadSeesTheOriginalBytes) {
  constexpr std::size_t kBytes = kMiB;
  const auto device = must(HostDevice::create({.page_bytes = 64 * kKiB}));
  const auto pool = make_pool(device, kBytes);
  std::vector<char> seen(kBytes);
  const Stream owner = must(Stream::create(device));
  const Stream reader = must(Stream::create(device));
  const Stall stall(*device, reader.native());

  void* const first = must(pool->allocate(kBytes, {.stream = owner}));
  must(device->fill(first, 1, kBytes, owner.native()));
  must(reader.wait_for(owner));
  must(device->copy(seen.data(), first, kBytes, CopyKind::kDeviceToHost, reader.native()));
  must(pool->record_use(first, reader));
  must(pool->deallocate(first, owner));
  void* const second = must(pool->allocate(kBytes, {.stream = owner}));
  must(device->fill(second, 2, kBytes, owner.native()));

  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // An unordered write would land.
  stall.resume();
  must(owner.synchronize());
  must(reader.synchronize());
  EXPECT_TRUE(seen == std::vector<char>(kBytes, 1));
  EXPECT_EQ(static_cast<char*>(second)[kBytes - 1], 2);
}

TEST_F(PagedStreams, ATrimIsNotUndoneByAMergeWithTheFinishedPartOfAPage) {
  open(kGiB);
  const Stream owner = new_stream();
  const Stream users[] = {new_stream(), new_stream()};
  void* const pending = take(kPage * 3 / 4, {.stream = users[0]});
  void* const finished = take(kPage * 9 / 16, {.stream = owner});
  void* const on_the_next_page = take(kPage * 9 / 16, {.stream = owner});
  take(kPage * 3 / 4, {.stream = owner});
  give(finished);
  must(owner.synchronize());
  must(device->queue_work(owner.native()));
  write(on_the_next_page, users[1]);
  must(pool->record_use(on_the_next_page, users[1]));
  give(on_the_next_page);
  must(users[0].wait_for(users[1]));
  write(pending, users[0]);
  give(pending);
  must(pool->trim({.wait = true}));
  EXPECT_EQ(held(), 2 * kPage);
}

TEST_F(PagedStreams, APageThatATrimWantsIsNotHeldBackByALaterFreeBesideIt) {
  open(kGiB);
  const Stream owner = new_stream();
  const Stream other = new_stream();
  void* const pending = take(kPage * 3 / 4, {.stream = other});
  void* const finished = take(kPage * 9 / 16, {.stream = owner});
  void* const on_the_next_page = take(kPage * 9 / 16, {.stream = owner});
  take(kPage * 3 / 4, {.stream = owner});
  give(finished);
  must(owner.synchronize());
  write(pending, other);
  give(pending);
  must(pool->trim({.wait = false}));
  ASSERT_EQ(held(), 3 * kPage);

  write(on_the_next_page, owner);
  give(on_the_next_page);
  must(other.synchronize());
  must(pool->trim({.wait = false}));
  EXPECT_EQ(held(), 2 * kPage);
}

TEST_F(PagedStreams, ATrimIsNotUndoneByAMergeWithLaterWork) {
  open(kGiB);
  const Stream owner = new_stream();
  const Stream users[] = {new_stream(), new_stream()};
  void* const whole_page = take(kPage, {.stream = owner});
  void* const neighbour = take(kPage * 3 / 4, {.stream = owner});
  take(kPage * 5 / 4, {.stream = owner});
  void* const last = take(kPage, {.stream = users[1]});
  write(whole_page, users[0]);
  must(pool->record_use(whole_page, users[0]));
  give(whole_page);
  write(neighbour, owner);
  write(last, users[1]);
  must(pool->record_use(neighbour, users[1]));
  give(neighbour);
  give(last);
  must(pool->trim({.wait = true}));
  EXPECT_EQ(held(), 2 * kPage);
}

}  // namespace
}  // namespace snugfit::test
