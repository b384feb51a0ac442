#include <algorithm>
#include <cstring>

#include "pool/pool_fixture.hpp"

namespace snugfit::test {
namespace {

using namespace std::chrono_literals;

using Pages = PoolTest;
using Regions = PoolTest;
using Sharing = PoolTestInBothModes;
SNUGFIT_RUN_IN_BOTH_MODES(Sharing);

TEST_F(Pages, ASmallBlockDoesNotPinAHugeOnesMemory) {
  open(kGiB);
  give(take(600 * kMiB));
  take(16 * kMiB);
  take(600 * kMiB);
}

TEST(HostPages, ScatteredHolesServeOneLargeRequestAndNoLiveByteChanges) {
  constexpr std::size_t kBlock = kMiB;
  const auto pool = make_pool(must(HostDevice::create({.page_bytes = 64 * kKiB})), 8 * kBlock);
  const std::vector<void*> blocks = allocate_many(*pool, 8, kBlock);
  for (int index = 0; index < 8; ++index) std::memset(blocks[index], index, kBlock);
  free_many(*pool, blocks, 2);
  std::memset(must(pool->allocate(4 * kBlock)), 0xff, 4 * kBlock);
  for (int index = 1; index < 8; index += 2) {
    const std::string wanted(kBlock, static_cast<char>(index));
    EXPECT_EQ(std::memcmp(blocks[index], wanted.data(), kBlock), 0) << index;
  }
  EXPECT_EQ(pool->stats().peak_held_bytes, 8 * kBlock);
}

TEST_F(Pages, ScatteredHolesServeOneLargeRequest) {
  open(256 * kMiB);
  free_many(*pool, allocate_many(*pool, 8, 32 * kMiB), 2);
  take(128 * kMiB);
  EXPECT_EQ(device->usage().peak_physical_bytes, 256 * kMiB);
}

TEST_F(Pages, GrowingFitsAsMuchAsPreallocating) {
  for (const bool preallocate : {false, true}) {
    open({.limit = {kGiB}, .preallocate = preallocate});
    take(200 * kMiB);
    give(take(300 * kMiB));
    take(800 * kMiB);
  }
}

TEST_F(Pages, MemoryMovesBetweenSmallAndLargeBlocks) {
  open(64 * kMiB);
  free_many(*pool, allocate_many(*pool, 1024, 64 * kKiB));
  give(take(64 * kMiB));
  allocate_many(*pool, 1024, 64 * kKiB);
}

TEST_F(Pages, TheDriversRefusalCountsAsTheLimit) {
  use_device({.capacity_bytes = 4 * kGiB});
  open(PoolOptions{});
  must(device->set_neighbour_bytes(4 * kGiB - 256 * kMiB));
  free_many(*pool, allocate_many(*pool, 8, 32 * kMiB), 2);
  take(128 * kMiB);
  EXPECT_TRUE(refused_for(pool->allocate(kPage), OutOfMemoryCause::kOutsideMemory));
  must(device->set_neighbour_bytes(0));
  take(kGiB);
}

TEST_F(Pages, TrimLeavesOnlyThePagesThatAreInUse) {
  open(kGiB);
  void* const large = take(900 * kMiB);
  void* const kept = take(kMiB);
  give(large);
  const std::size_t before = held();
  const std::size_t released = must(pool->trim());
  EXPECT_EQ(released, before - held());
  EXPECT_LE(held(), 2 * kPage);
  give(kept);
  must(pool->trim());
  EXPECT_EQ(device->usage().physical_bytes, 0U);
}

TEST_F(Pages, AfterATrimAnOversizedAttemptCostsNoMoreCalls) {
  open({.limit = {kGiB}, .largest_handle_bytes = 64 * kMiB});
  give(take(kGiB));
  must(pool->trim());
  give(take(64 * kMiB));
  const std::uint64_t calls = device->calls(Calls::kMemory);
  give(take(3 * kMiB));
  EXPECT_EQ(device->calls(Calls::kMemory), calls);
}

TEST_F(Pages, ARefusedRequestCostsNoLaterCalls) {
  open({.limit = {kGiB}, .largest_handle_bytes = 64 * kMiB});
  void* const block = take(64 * kMiB);
  EXPECT_FALSE(pool->allocate(kGiB));
  give(block);
  const std::uint64_t calls = device->calls(Calls::kMemory);
  give(take(3 * kMiB));
  EXPECT_EQ(device->calls(Calls::kMemory), calls);
}

TEST_F(Pages, WakingLeavesSmallBlocksTheirOwnHandles) {
  open(64 * kGiB);
  const Group group = must(pool->create_group());
  std::vector<void*> large;
  for (int count = 0; count < 10; ++count) {
    take(2 * kMiB, {.group = group});
    large.push_back(take(62 * kMiB, {.group = group}));
  }
  must(pool->sleep(group));
  EXPECT_TRUE(fails_with(pool->release_group(group), ErrorCode::kFailedPrecondition, "asleep"));
  must(pool->wake(group));
  free_many(*pool, large);
  must(pool->trim());
  EXPECT_EQ(held(), 20 * kMiB);
}

TEST_F(Pages, ASmallAddressSpaceServesAThousandStreams) {
  use_device({.address_space_bytes = 4 * kGiB});
  open(kGiB);
  std::vector<Stream> streams;
  for (int index = 0; index < 1000; ++index) {
    leave_pending(64 * kMiB, streams.emplace_back(new_stream()));
  }
  EXPECT_EQ(pool->mode(), PoolMode::kPages);
  EXPECT_LE(device->calls(Calls::kReserve), 32U);
  EXPECT_EQ(pool->stats().host_waits, 0U);
}

TEST_F(Pages, AThousandLivingGroupsDoNotUseUpTheAddresses) {
  open(8 * kGiB);
  for (int index = 0; index < 1000; ++index) {
    const Group group = must(pool->create_group());
    take(kKiB, {.group = group});
    take(4 * kMiB, {.group = group});
  }
  take(kKiB);
  take(2 * kGiB - kPage);
}

TEST_F(Pages, WithoutAddressesThePoolFallsBackToRegionsAndSaysSo) {
  use_device({.address_space_bytes = 0});
  open(kGiB);
  EXPECT_EQ(pool->mode(), PoolMode::kRegions);
  EXPECT_NE(pool->fallback_reason().find("address"), std::string::npos) << pool->fallback_reason();
  take(kGiB);
}

TEST_F(Pages, AShareableBlockIsPlainMemoryWithinTheSameLimit) {
  open(256 * kMiB);
  give(take(256 * kMiB));
  void* const shared = take(64 * kMiB, {.shareable = true});
  EXPECT_EQ(device->calls(Calls::kAllocate), 1U);
  EXPECT_TRUE(fails_with(pool->allocate(194 * kMiB), ErrorCode::kOutOfMemory));
  give(take(192 * kMiB));
  must(pool->trim());
  EXPECT_EQ(device->calls(Calls::kDeallocate), 0U);
  give(shared);
  take(256 * kMiB);
}

TEST_F(Pages, AFreedShareableBlockSmallerThanAPageMakesWayForThatPage) {
  open(16 * kMiB);
  give(take(kKiB, {.shareable = true}));
  take(16 * kMiB);
}

TEST_F(Regions, GrowByDoubling) {
  open(8 * kGiB, PoolMode::kRegions);
  std::vector<std::size_t> sizes;
  const Subscription watch =
      device->observe({.acquired = [&](void*, std::size_t bytes) { sizes.push_back(bytes); }});
  allocate_many(*pool, 256, 2 * kMiB);
  ASSERT_GE(sizes.size(), 3U);
  for (std::size_t index = 1; index < sizes.size(); ++index) {
    EXPECT_EQ(sizes[index], 2 * sizes[index - 1]);
  }
}

TEST_F(Regions, BackPedalToWhatTheDriverHas) {
  use_device({.capacity_bytes = 300 * kMiB});
  open(8 * kGiB, PoolMode::kRegions);
  std::size_t live = 0;
  while (pool->allocate(2 * kMiB)) live += 2 * kMiB;
  EXPECT_LT(must(device->free_bytes()), 2 * kMiB);
  EXPECT_GE(live, 290 * kMiB);
}

TEST_F(Regions, ThatAreFreeGoBackToMakeRoomForALargerOne) {
  open(256 * kMiB, PoolMode::kRegions);
  free_many(*pool, allocate_many(*pool, 6, 32 * kMiB));
  take(256 * kMiB);
}

TEST_F(Regions, AreNotJoinedEvenWhenTheyAreAdjacent) {
  open(64 * kMiB, PoolMode::kRegions);
  free_many(*pool, allocate_many(*pool, 2, 32 * kMiB));
  write(take(64 * kMiB), StreamRef::bare(nullptr));
}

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
