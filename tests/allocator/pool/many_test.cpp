// Searches read only part of the books. Among very many holes, pending frees, streams or groups
// they must still find what is there, and ask the driver little.
#include "allocator/pool/pool_fixture.hpp"

namespace snugfit::test {
namespace {

constexpr std::size_t kMany = 1000;
constexpr Calls kQueries = Calls::kQueryStream | Calls::kQueryEvent | Calls::kRecordEvent;

using Many = PoolTest;
using ManyInBothModes = PoolTestInBothModes;
SNUGFIT_RUN_IN_BOTH_MODES(ManyInBothModes);

TEST_F(Many, PendingHolesDoNotHideFinishedOnes) {
  open(4 * kMany * kPage);
  const Stream stalled = new_stream();
  const std::vector<void*> finished = allocate_many(*pool, 2 * kMany, kPage);
  const std::vector<void*> pending = allocate_many(*pool, 2 * kMany, kPage, {.stream = stalled});
  const Ticket work = write(pending[0], stalled);
  free_many(*pool, finished, 2);
  free_many(*pool, pending, 2);
  allocate_many(*pool, kMany / 2, 2 * kPage);
  EXPECT_FALSE(device->finished(work));
  take(2 * kPage);
  EXPECT_TRUE(device->finished(work));
}

TEST_F(Many, HolesThatFreeNoPageDoNotHideOnesThatDo) {
  open((kMany + 4) * kPage);
  const std::vector<void*> large = allocate_many(*pool, 4, kPage);
  const std::vector<void*> small = allocate_many(*pool, 4 * kMany, kPage / 4);
  free_many(*pool, large, 2);
  free_many(*pool, small, 2);
  take(2 * kPage);
  EXPECT_TRUE(refused_for(pool->allocate(kPage), OutOfMemoryCause::kPartlyUsedPages));
}

TEST_P(ManyInBothModes, StalledStreamsCostARequestFewQueries) {
  open(64 * kGiB);
  std::vector<Stream> streams;
  for (std::size_t index = 0; index < kMany; ++index) {
    leave_pending(kPage, streams.emplace_back(new_stream()));
  }
  EXPECT_LT(device->calls(kQueries), 50 * kMany);
}

TEST_P(ManyInBothModes, IdleStreamsStrandNoMemory) {
  open(64 * kGiB);
  std::vector<Stream> streams;
  std::vector<void*> blocks;
  for (std::size_t index = 0; index < kMany; ++index) {
    blocks.push_back(take(2 * kPage, {.stream = streams.emplace_back(new_stream())}));
  }
  free_many(*pool, blocks);
  const std::size_t before = held();
  allocate_many(*pool, kMany, 2 * kPage, {.stream = new_stream()});
  EXPECT_EQ(held(), before);
}

TEST_P(ManyInBothModes, StalledFreesDoNotKeepFinishedOnesFromReuse) {
  open(64 * kGiB);
  const Stream owner = new_stream();
  const Stream users[] = {new_stream(), new_stream()};
  const auto free_after_use_on = [&](const Stream& user) {
    void* const block = take(kPage, {.stream = owner});
    must(pool->record_use(block, user));
    const Ticket work = write(block, user);
    give(block, owner);
    return work;
  };
  for (std::size_t index = 0; index < kMany; ++index) free_after_use_on(users[0]);
  const std::size_t before = held();
  for (std::size_t index = 0; index < 20 * kMany; ++index)
    device->complete(free_after_use_on(users[1]));
  // A region may be as large as all the earlier ones.
  EXPECT_LE(held(), GetParam() == PoolMode::kPages ? before / 4 * 5 : before * 9 / 4);
}

TEST_F(Many, BlocksThatAGraphKeepsDoNotHideAFinishedBuffer) {
  open(64 * kGiB);
  const Stream streams[] = {new_stream(), new_stream()};
  const std::vector<void*> older = allocate_many(*pool, 200, kPage, {.stream = streams[0]});
  const Group graph = must(pool->create_group());
  must(pool->begin_capture(graph, streams[0]));
  free_many(*pool, older);
  must(pool->end_capture(graph));
  const std::size_t before = held();
  for (int round = 0; round < 200; ++round) {
    void* const buffer = take(256 * kMiB, {.stream = streams[0]});
    must(pool->record_use(buffer, streams[1]));
    device->complete(write(buffer, streams[1]));
    give(buffer);
  }
  EXPECT_EQ(held(), before + 256 * kMiB);
}

TEST_F(Many, StagingBuffersInFlightDoNotHideTheFinishedOnes) {
  for (const std::size_t limit : {200 * kPage, 64 * kGiB}) {
    open(limit);
    const Stream stream = new_stream();
    const AllocationOptions staging{.stream = stream, .synchronous = true};
    free_many(*pool, allocate_many(*pool, 200, kPage, staging), 2);
    std::deque<Ticket> in_flight;
    for (int step = 0; step < 2000; ++step) {
      void* const buffer = take(kPage, staging);
      in_flight.push_back(write(buffer, stream));
      give(buffer, stream);
      for (; in_flight.size() > 16; in_flight.pop_front()) device->complete(in_flight.front());
    }
    EXPECT_EQ(held(), 200 * kPage);
    EXPECT_EQ(pool->stats().host_waits, 0U);
  }
}

TEST_P(ManyInBothModes, ShareableBlocksThatAreJustTooSmallDoNotHideANewRegion) {
  open(8 * kGiB);
  free_many(*pool, allocate_many(*pool, 100, 4 * kMiB, {.shareable = true}));
  const std::uint64_t calls = device->calls(Calls::kMemory);
  take(4 * kMiB + 4 * kKiB, {.shareable = true});
  EXPECT_EQ(device->calls(Calls::kMemory), calls + 1);
}

TEST_P(ManyInBothModes, DeadStreamsLeaveNoEventsWithTheirLiveBlocks) {
  open(kGiB);
  for (std::size_t index = 0; index < kMany; ++index) take(kKiB, {.stream = new_stream()});
  EXPECT_LT(device->usage().events, kMany / 10);
}

TEST_F(Many, BlocksThatAreJustTooSmallDoNotHideOneThatFits) {
  constexpr std::size_t kShort = kMiB + kKiB;
  open({.limit = {(kMany + 1) * (kShort + kKiB) + kKiB},
        .mode = PoolMode::kRegions,
        .preallocate = true});
  std::vector<void*> blocks;
  for (std::size_t index = 0; index <= kMany; ++index) {
    blocks.push_back(take(index == 0 ? kShort + kKiB : kShort));
    take(kKiB);
  }
  free_many(*pool, blocks);
  EXPECT_EQ(take(kShort + kKiB), blocks[0]);
}

TEST_F(Many, ReleasedGraphsGiveTheirMemoryToLaterOnes) {
  open(64 * kGiB);
  const Stream stream = new_stream();
  for (std::size_t index = 0; index < kMany; ++index) {
    const Group graph = must(pool->create_group());
    const Ticket replay = leave_pending(4 * kPage, stream, graph);
    must(pool->release_group(graph, stream));
    device->complete(replay);
  }
  EXPECT_LE(pool->stats().peak_held_bytes, 8 * kPage);
}

TEST_F(Many, GroupsFitInTheAddresses) {
  open(20 * kMany * kPage);
  for (std::size_t index = 0; index < 20 * kMany; ++index) {
    take(kPage, {.group = must(pool->create_group())});
  }
}

}  // namespace
}  // namespace snugfit::test
