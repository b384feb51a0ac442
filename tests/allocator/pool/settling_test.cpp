// A job that repeats needs the driver only the first time, however little room it has.
#include <bit>
#include <random>

#include "allocator/pool/pool_fixture.hpp"

namespace snugfit::test {
namespace {

struct Step {
  std::size_t block = 0;
  std::size_t bytes = 0;  // 0 frees it.
  std::size_t stream = 0;
};

/// Random sizes and lifetimes, with nothing live at the end.
struct Job {
  Job(unsigned seed, std::size_t streams) {
    std::mt19937_64 random(seed);
    std::vector<Step> live;
    std::size_t live_bytes = 0;
    const auto free_one = [&] {
      std::swap(live[random() % live.size()], live.back());
      steps.push_back({live.back().block, 0, live.back().stream});
      live_bytes -= live.back().bytes;
      live.pop_back();
    };
    for (std::size_t block = 0; block < kBlocks; ++block) {
      const std::size_t largest = random() % 3 == 0 ? kMiB : 200 * kMiB;
      live.push_back(steps.emplace_back(Step{block, 1 + random() % largest, random() % streams}));
      peak_bytes = std::max(peak_bytes, live_bytes += live.back().bytes);
      while (live.size() > 60 || (!live.empty() && random() % 3 == 0)) free_one();
    }
    while (!live.empty()) free_one();
  }

  static constexpr std::size_t kBlocks = 400;
  std::vector<Step> steps;
  std::size_t peak_bytes = 0;
};

class Settling : public PoolTest {
 protected:
  /// Work finishes `lag` steps late, and at the end. Returns each block's address.
  std::vector<void*> play(const Job& job, std::size_t lag) {
    std::vector<void*> blocks(Job::kBlocks);
    std::deque<Ticket> queued;
    for (const auto& [block, bytes, stream] : job.steps) {
      if (bytes > 0) blocks[block] = take(bytes, {.stream = streams[stream]});
      queued.push_back(write(blocks[block], streams[stream]));
      if (bytes == 0) give(blocks[block], streams[stream]);
      for (; queued.size() > lag; queued.pop_front()) device->complete(queued.front());
    }
    device->complete_all();
    return blocks;
  }

  const std::array<Stream, 3> streams{new_stream(), new_stream(), new_stream()};
};

TEST_F(Settling, EveryLaterPassGetsTheSameAddressesWithNoCallAndNoWait) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    const Job job(seed, 1 + seed % streams.size());
    const std::size_t lag = seed % 2 * 40;
    open(job.peak_bytes + job.peak_bytes / 25);
    const std::vector<void*> first = play(job, lag);
    ASSERT_FALSE(must(pool->snapshot()).aliases.empty());
    const std::uint64_t calls = device->calls(Calls::kMemory | Calls::kHostWaits);
    for (int pass = 0; pass < 3; ++pass) EXPECT_TRUE(play(job, lag) == first);
    EXPECT_EQ(device->calls(Calls::kMemory | Calls::kHostWaits), calls);
  }
}

TEST_F(Settling, StreamsSettleWithinAFewPassesBesideABlockThatStays) {
  for (unsigned seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    const Job job(seed, streams.size());
    open(job.peak_bytes + job.peak_bytes / 25);
    take(kKiB);
    for (int pass = 0; pass < 4; ++pass) play(job, seed % 2 * 40);
    const std::uint64_t calls = device->calls(Calls::kMemory);
    for (int pass = 0; pass < 2; ++pass) play(job, seed % 2 * 40);
    EXPECT_EQ(device->calls(Calls::kMemory), calls);
  }
}

TEST_F(Settling, ADriverThatKeepsRefusingIsAskedEverLessOften) {
  for (unsigned seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    const Job job(seed, streams.size());
    const std::size_t room = job.peak_bytes + job.peak_bytes / (seed % 2 == 0 ? 25 : 4);
    must(device->set_neighbour_bytes(0));
    open(2 * job.peak_bytes);
    must(device->set_neighbour_bytes(device->info().total_bytes - room));
    for (int pass = 0; pass < 4; ++pass) play(job, 40);
    int passes_that_ask = 0;
    for (int pass = 0; pass < 8; ++pass) {
      const std::uint64_t calls = device->calls(Calls::kMemory);
      play(job, 40);
      passes_that_ask += device->calls(Calls::kMemory) > calls;
    }
    EXPECT_LE(passes_that_ask, 2);

    must(device->set_neighbour_bytes(0));
    for (int pass = 0; pass < 16; ++pass) play(job, 40);
    EXPECT_GT(held(), room);
  }
}

TEST_F(Settling, ARewoundPoolKeepsSmallBlocksInTheirOwnPages) {
  for (const std::size_t device_bytes : {kGiB, 80 * kGiB}) {
    close();
    use_device({.capacity_bytes = device_bytes});
    open(256 * kMiB);
    const std::array<Stream, 2> two{new_stream(), new_stream()};
    const std::vector<void*> small = allocate_many(*pool, 64, kMiB, {.stream = two[0]});
    std::vector<void*> large;
    for (std::size_t index = 0; index < 6; ++index)
      large.push_back(take(32 * kMiB, {.stream = two[index % 2]}));
    for (const std::size_t index : {0, 2}) give(large[index], two[0]);
    give(take(64 * kMiB, {.stream = two[0]}), two[0]);
    for (const std::size_t index : {1, 3, 4, 5}) give(large[index], two[index % 2]);
    for (void* const block : small) give(block, two[0]);
    device->complete_all();

    give(allocate_many(*pool, 2, 32 * kMiB, {.stream = two[1]})[0], two[1]);
    EXPECT_EQ(std::ranges::count(small, take(kKiB, {.stream = two[1]})), 1) << device_bytes;
  }
}

TEST_F(Settling, ASmallBlockTakesAnotherStreamsFreeSmallPageBeforeALargeOne) {
  open(64 * kMiB);
  const std::vector<void*> small = allocate_many(*pool, 4, kMiB, {.stream = streams[0]});
  void* const large = take(60 * kMiB, {.stream = streams[1]});
  give(small[0], streams[0]);
  give(large, streams[1]);
  EXPECT_EQ(take(kKiB, {.stream = streams[1]}), small[0]);
}

TEST_F(Settling, StreamsThatRunLateDoNotCreepTowardsTheLimit) {
  const Job job(1, streams.size());
  open(job.peak_bytes * 7 / 4);
  play(job, 40);
  const std::uint64_t calls = device->calls(Calls::kMemory);
  for (int pass = 0; pass < 5; ++pass) play(job, 40);
  EXPECT_EQ(device->calls(Calls::kMemory), calls);
}

TEST_F(Settling, WithRoomToDoubleTheStreamsKeepTheirWarmPath) {
  open(16 * kGiB);
  std::uint64_t calls = 0;
  for (int round = 0; round < 4; ++round) {
    calls = device->calls();
    leave_pending(kPage, streams[0]);
    const std::vector<void*> blocks = allocate_many(*pool, 500, 2 * kPage, {.stream = streams[1]});
    for (void* const block : blocks) give(block, streams[1]);
    device->complete_all();
  }
  EXPECT_EQ(device->calls(), calls);
}

TEST_F(Settling, RewindsDoNotHideUnusedMemoryFromTheReleasePolicy) {
  open({.limit = {kGiB}, .release = {.idle_time = std::chrono::milliseconds(500)}});
  give(take(kGiB));
  EXPECT_TRUE(eventually([&] {
    leave_pending(kPage, streams[0]);
    const std::vector<void*> blocks = allocate_many(*pool, 300, kKiB, {.stream = streams[1]});
    give(take(2 * kPage, {.stream = streams[1]}), streams[1]);
    for (void* const block : blocks) give(block, streams[1]);
    device->complete_all();
    return held() < kGiB / 8;
  }));
}

TEST_F(Settling, ARewoundPoolStillShowsServesAndGivesBackAllItsMemory) {
  const Job job(2, streams.size());
  open(job.peak_bytes + job.peak_bytes / 25);
  for (const bool trims : {false, true}) {
    play(job, 0);
    const std::size_t before = held();
    void* const block = take(3 * kMiB, {.stream = streams[0]});
    must(pool->check_invariants());
    std::size_t bytes = 0;
    for (const BlockInfo& each : must(pool->snapshot()).blocks) bytes += each.granted_bytes;
    EXPECT_EQ(bytes, before);
    EXPECT_GT(pool->stats().largest_free_block, before / 2);
    const Result<void*> refused = pool->allocate(pool->stats().limit_bytes - kMiB);
    ASSERT_FALSE(refused);
    EXPECT_EQ(refused.error().report()->graph_bytes, 0U);
    give(block, streams[0]);
    if (trims) {
      EXPECT_EQ(must(pool->trim({.wait = true})), before);
    } else {
      give(take(before));
    }
  }
}

TEST_F(Settling, AnAlignedRequestAfterARewindBacksNothingThatItSkips) {
  const Job job(1, streams.size());
  open(job.peak_bytes * 7 / 4);
  play(job, 40);
  const std::size_t before = held();
  take(kPage);
  take(kPage, {.alignment = std::bit_ceil(before)});
  EXPECT_LE(held(), before + kPage);
}

}  // namespace
}  // namespace snugfit::test
