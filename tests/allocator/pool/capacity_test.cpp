#include <algorithm>
#include <cstring>

#include "allocator/pool/pool_fixture.hpp"

namespace snugfit::test {
namespace {

using Pages = PoolTest;
using Regions = PoolTest;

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

TEST_F(Pages, TheLastPageServesAnAlignmentThatDoesNotDivideIt) {
  constexpr std::size_t kOddPage = 768 * kKiB;
  for (std::size_t pages = 3; pages <= 8; ++pages) {
    use_device({.page_bytes = kOddPage});
    open((pages + 3) * kOddPage);
    take(pages * kOddPage);
    must(pool->allocate(3 * kOddPage, {.alignment = 512 * kKiB}));
    close();
  }
}

TEST_F(Pages, GrowingFitsAsMuchAsPreallocating) {
  for (const bool preallocate : {false, true}) {
    open({.limit = {kGiB}, .preallocate = preallocate});
    take(200 * kMiB);
    give(take(300 * kMiB));
    take(800 * kMiB);
  }
}

TEST_F(Pages, LargeBlocksTakeSmallOnesPagesAndSmallBlocksBorrowThemBack) {
  open(64 * kMiB);
  free_many(*pool, allocate_many(*pool, 1024, 64 * kKiB));
  give(take(64 * kMiB));
  const std::uint64_t calls = device->calls(Calls::kMemory);
  const Stream streams[] = {new_stream(), new_stream()};
  for (const Stream& on : streams) {
    free_many(*pool, allocate_many(*pool, 1024, 64 * kKiB, {.stream = on}));
    give(take(64 * kMiB));
  }
  EXPECT_EQ(device->calls(Calls::kMemory), calls);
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

TEST_F(Pages, FreeMemoryIsReusedWithNoDriverCallHoweverFullThePoolHasBeen) {
  open(64 * kGiB);
  void* const everything = take(64 * kGiB);
  EXPECT_FALSE(pool->allocate(kGiB));
  give(everything);
  const std::uint64_t calls = device->calls(Calls::kMemory);
  for (const std::size_t bytes : {3 * kMiB, 63 * kGiB, kKiB, 33 * kMiB}) take(bytes);
  EXPECT_EQ(device->calls(Calls::kMemory), calls);
}

TEST_F(Pages, GrowthTakesWholeHandlesAndEndsOnTheBlocksLastPage) {
  open(64 * kGiB);
  take(69 * kMiB);
  take(4 * kMiB);
  std::vector<std::size_t> mebibytes;
  const Snapshot snapshot = must(pool->snapshot());
  for (const RegionInfo& handle : snapshot.regions) mebibytes.push_back(handle.bytes / kMiB);
  EXPECT_EQ(mebibytes, (std::vector<std::size_t>{32, 32, 6, 4}));
}

TEST_F(Pages, ATableReturnsAmongTheSurvivorsThatTookItsPlace) {
  for (const std::size_t mebibytes : {24, 48, 100}) {
    open(16 * kGiB + 256 * kMiB);
    void* const table = take(9 * kGiB);
    take(2 * kGiB);
    give(table);
    free_many(*pool, allocate_many(*pool, 9 * kKiB / mebibytes, mebibytes * kMiB), 2);
    take(9 * kGiB);
  }
}

TEST_F(Pages, AnIdleHandleThatTheBestPlaceOnlyTouchesMovesToo) {
  open(64 * kGiB);
  take(64 * kGiB - 96 * kMiB);
  const std::vector<void*> handles = allocate_many(*pool, 3, 32 * kMiB);
  free_many(*pool, handles, 2);
  take(64 * kMiB, {.alignment = 64 * kMiB});
}

TEST_F(Pages, WakingLeavesShortBlocksTheirOwnHandles) {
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
  open(64 * kGiB, PoolMode::kRegions);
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

}  // namespace
}  // namespace snugfit::test
