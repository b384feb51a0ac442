// How a pool lives with its neighbours, its budget and its release policy.
#include "allocator/pool/pool_fixture.hpp"

namespace snugfit::test {
namespace {

using namespace std::chrono_literals;

using Sharing = PoolTestInBothModes;
SNUGFIT_RUN_IN_BOTH_MODES(Sharing);

TEST_P(Sharing, AnIdlePoolGivesWayToABusyOneUnasked) {
  use_device({.capacity_bytes = kGiB});
  open(kGiB);
  const auto other = make_pool(device, kGiB, GetParam());
  take(50 * kMiB);
  give(take(750 * kMiB));
  must(other->allocate(800 * kMiB));
  EXPECT_EQ(pool->stats().live_bytes, 50 * kMiB);
  EXPECT_EQ(other->stats().live_bytes, 800 * kMiB);
  EXPECT_EQ(held() + other->stats().held_bytes, device->usage().physical_bytes);
}

TEST_P(Sharing, OneBudgetCoversSeveralPools) {
  const PoolOptions options{.limit = {.budget = std::make_shared<Budget>(256 * kMiB)},
                            .mode = GetParam()};
  open(options);
  const auto other = must(BfcAllocator::create(device, options));
  void* const block = take(200 * kMiB);
  EXPECT_TRUE(refused_for(other->allocate(100 * kMiB), OutOfMemoryCause::kOutsideMemory));
  give(block);
  must(other->allocate(100 * kMiB));
  EXPECT_EQ(pool->budget()->used_bytes(), device->usage().physical_bytes);
}

TEST_P(Sharing, ANeighbourMakesGoodALoweredBudgetAndTheAlignment) {
  const auto budget = std::make_shared<Budget>(kGiB);
  open({.limit = {.budget = budget}, .mode = GetParam()});
  const auto idle = must(BfcAllocator::create(device, {.limit = {.budget = budget}}));
  must(idle->deallocate(must(idle->allocate(kGiB))));
  budget->set_limit(512 * kMiB);
  take(4 * kMiB, {.alignment = 16 * kMiB});
}

TEST_P(Sharing, APoolAtItsOwnLimitLeavesUnrelatedOnesAlone) {
  open(64 * kMiB);
  const auto other = make_pool(device, kGiB);
  must(other->deallocate(must(other->allocate(kGiB))));
  take(48 * kMiB);
  EXPECT_FALSE(pool->allocate(48 * kMiB));
  EXPECT_EQ(other->stats().held_bytes, kGiB);
}

TEST_P(Sharing, ARequestThatMayNotWaitStillAsksOthersOnAFullDevice) {
  use_device({.capacity_bytes = kGiB});
  open(kGiB);
  const auto other = make_pool(device, kGiB);
  must(other->deallocate(must(other->allocate(500 * kMiB))));
  const Stream stream = new_stream();
  const Ticket work = leave_pending(400 * kMiB, stream);
  take(300 * kMiB, {.allow_host_wait = false});
  EXPECT_FALSE(device->finished(work));
}

TEST_P(Sharing, ARequestThatCannotFitWaitsForNoWork) {
  open(kGiB);
  const Stream stream = new_stream();
  take(500 * kMiB);
  const Ticket work = leave_pending(100 * kMiB, stream);
  EXPECT_TRUE(refused_for(pool->allocate(900 * kMiB), OutOfMemoryCause::kTooMuchLiveData));
  EXPECT_FALSE(device->finished(work));
}

TEST_P(Sharing, PaddingIsNotCalledFreeMemory) {
  open(2 * kMiB);
  allocate_many(*pool, 2 * kMiB / 256, 4);
  EXPECT_TRUE(fails_with(pool->allocate(4), ErrorCode::kOutOfMemory, "units of 256 bytes"));
}

TEST_P(Sharing, SmallBlocksSeldomQueryOtherStreams) {
  open(kGiB);
  const Stream streams[] = {new_stream(), new_stream()};
  leave_pending(256, streams[0]);
  allocate_many(*pool, 1000, kKiB, {.stream = streams[1]});
  EXPECT_LT(device->calls(Calls::kQueryStream), 20U);
}

TEST_P(Sharing, AJobOnTwoStreamsThatIsRunAgainAndAgainNeedsNoMore) {
  open(kGiB);
  const Stream streams[] = {new_stream(), new_stream()};
  for (const bool finishes : {true, false}) {
    std::size_t held_early = 0;
    for (int round = 0; round < 10; ++round) {
      void* const anchor = take(2 * kMiB, {.stream = streams[0]});
      for (int step = 0; step < 80; ++step) leave_pending(8 * kMiB, streams[step % 2]);
      give(anchor, streams[0]);
      if (finishes) device->complete_all();
      if (round == 2) held_early = held();
    }
    EXPECT_EQ(held(), held_early);
  }
}

TEST_P(Sharing, ALoweredLimitIsMetAndARaisedOneUsed) {
  open(256 * kMiB);
  give(take(200 * kMiB));
  pool->budget()->set_limit(64 * kMiB);
  must(pool->trim());
  EXPECT_TRUE(refused_for(pool->allocate(100 * kMiB), OutOfMemoryCause::kTooMuchLiveData));
  pool->budget()->set_limit(64 * kGiB);
  take(60 * kGiB);
}

TEST_P(Sharing, CallbacksAreAskedOnlyBeforeARequestWouldFail) {
  use_device({.capacity_bytes = 256 * kMiB});
  open(256 * kMiB);
  must(device->set_neighbour_bytes(64 * kMiB));
  void* cached = nullptr;
  std::vector<std::size_t> asked;
  const Subscription own_cache = device->on_pressure([&](std::size_t bytes) {
    asked.push_back(bytes);
    give(std::exchange(cached, nullptr));
  });
  const Subscription library =
      device->on_pressure([&](std::size_t) { must(device->set_neighbour_bytes(0)); });
  cached = take(128 * kMiB);
  EXPECT_TRUE(asked.empty());
  give(take(128 * kMiB));
  EXPECT_EQ(asked.size(), 1U);
  EXPECT_EQ(must(device->free_bytes()) + held(), 192 * kMiB) << "the second was asked needlessly";
  take(256 * kMiB);
  ASSERT_EQ(asked.size(), 2U);
  EXPECT_GE(asked[1], 64 * kMiB);
  EXPECT_EQ(pool->stats().failure_count, 0U);
}

TEST_P(Sharing, MemoryIdleForTheSetTimeGoesBackUnasked) {
  open({.limit = {kGiB}, .mode = GetParam(), .release = {.idle_time = 10ms}});
  for (int round = 0; round < 2; ++round) {
    give(take(300 * kMiB));
    EXPECT_TRUE(eventually([&] { return device->usage().physical_bytes == 0; }));
  }
}

TEST_P(Sharing, IdleMemoryAboveTheThresholdGoesBackUnasked) {
  open({.limit = {kGiB}, .mode = GetParam(), .release = {.idle_threshold_bytes = 128 * kMiB}});
  free_many(*pool, allocate_many(*pool, 16, 32 * kMiB));
  EXPECT_TRUE(eventually([&] { return held() <= 128 * kMiB; }));
  EXPECT_GT(held(), 0U);
}

TEST_P(Sharing, TheReleasePolicyLeavesPendingFreesUntilTheirWorkEnds) {
  open({.limit = {kGiB}, .mode = GetParam(), .release = {.idle_time = 1ms}});
  const Stream stream = new_stream();
  const Ticket work = leave_pending(64 * kMiB, stream);
  std::this_thread::sleep_for(30ms);
  EXPECT_FALSE(device->finished(work));
  device->complete(work);
  EXPECT_TRUE(eventually([&] { return held() == 0; }));
}

TEST_P(Sharing, ALoopThatFreesEverythingEachRoundDoesNotChurn) {
  // However the machine stalls this thread, it is not idle for a minute.
  for (const ReleasePolicy& policy : {ReleasePolicy{}, {0, 60s}}) {
    open({.limit = {kGiB}, .mode = GetParam(), .release = policy});
    std::uint64_t calls = 0;
    for (int round = 0; round < 1000; ++round) {
      if (round == 2) calls = device->calls(Calls::kMemory);
      free_many(*pool, {take(1032), take(1032), take(300 * kMiB)});
    }
    EXPECT_EQ(device->calls(Calls::kMemory), calls);
  }
}

TEST_P(Sharing, AThresholdAloneLearnsNotToReleaseWhatIsSoonNeededAgain) {
  open({.limit = {kGiB}, .mode = GetParam(), .release = {.idle_threshold_bytes = 0}});
  bool kept = false;
  for (int round = 0; round < 12 && !kept; ++round) {
    give(take(300 * kMiB));
    std::this_thread::sleep_for(250ms);
    kept = held() >= 300 * kMiB;
  }
  EXPECT_TRUE(kept);
}

}  // namespace
}  // namespace snugfit::test
