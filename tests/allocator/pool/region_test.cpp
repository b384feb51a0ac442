// How much a pool takes at a time from a device that has no pages, or bounds one allocation.
#include "allocator/pool/pool_fixture.hpp"

namespace snugfit::test {
namespace {

using RegionSizes = PoolTest;

TEST_F(RegionSizes, LeaveANeighbourNearlyAllThatHoldsNoData) {
  for (const std::size_t block : {300 * kKiB, 7 * kMiB, 300 * kMiB, 8 * kGiB + 256 * kMiB}) {
    use_device({.capacity_bytes = 16 * kGiB, .map_pages = false});
    open({});
    while (pool->stats().live_bytes <= 8 * kGiB) take(block);
    const std::size_t unused = 16 * kGiB - pool->stats().live_bytes;
    EXPECT_TRUE(must(BfcAllocator::create(device))->allocate(unused / 10 * 9)) << block;
    close();
  }
}

TEST_F(RegionSizes, LetEqualBlocksFillTheLimitBesideAnIdleRegion) {
  for (const std::size_t block : {3 * kMiB, 8 * kMiB, 25 * kMiB + 256}) {
    for (const std::size_t count : {8, 100, 1000}) {
      open(count * block, PoolMode::kRegions);
      give(take(1'000'000));
      allocate_many(*pool, count, block);
    }
  }
}

using BoundedDevice = PoolTestInBothModes;
SNUGFIT_RUN_IN_BOTH_MODES(BoundedDevice);

TEST_P(BoundedDevice, IsNeverAskedForMoreThanItsLargestAllocation) {
  use_device({.largest_allocation_bytes = 5 * kMiB});
  for (const bool preallocate : {false, true}) {
    open({.limit = {40 * kGiB}, .mode = GetParam(), .preallocate = preallocate});
    EXPECT_EQ(held(), preallocate ? 40 * kGiB : 0);
    allocate_many(*pool, 1000, kMiB);
    EXPECT_EQ(device->calls(Calls::kAllocate | Calls::kCreateHandle) -
                  device->calls(Calls::kDeallocate | Calls::kReleaseHandle),
              must(pool->snapshot()).regions.size())
        << "a call was refused";
    EXPECT_EQ(pool->allocate(100 * kMiB).ok(), GetParam() == PoolMode::kPages);
    EXPECT_TRUE(refused_for(pool->allocate(6 * kMiB, {.shareable = true}),
                            OutOfMemoryCause::kLargestAllocation));
    take(pool->available_bytes());
  }
}

TEST_P(BoundedDevice, GetsItsAlignmentOnTheWarmPathToo) {
  use_device({.block_alignment = 4 * kKiB});
  open(64 * kMiB);
  for (int round = 0; round < 2; ++round) {
    const std::vector<void*> blocks = allocate_many(*pool, 100, 300);
    for (void* const block : blocks) EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block) % 4096, 0U);
    EXPECT_EQ(pool->stats().live_bytes, 30000U);
    free_many(*pool, blocks);
  }
}

}  // namespace
}  // namespace snugfit::test
