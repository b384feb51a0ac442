#include <cmath>
#include <map>

#include "allocator/pool/pool_fixture.hpp"

namespace snugfit::test {
namespace {

using Options = PoolTest;
using Basics = PoolTestInBothModes;
SNUGFIT_RUN_IN_BOTH_MODES(Basics);

TEST_F(Options, TheLimitIsBytesOrAFractionOfTheDevice) {
  open({.limit = {.bytes = 100 * kMiB}, .name = "mine"});
  EXPECT_EQ(pool->stats().limit_bytes, 100 * kMiB);
  EXPECT_EQ(pool->name(), "mine");
  EXPECT_EQ(pool->memory_type(), MemoryType::kDevice);
  open({.limit = {.fraction = 0.25}});
  EXPECT_EQ(pool->stats().limit_bytes, 20 * kGiB);
  EXPECT_EQ(held(), 0U);
}

TEST_F(Options, BadOnesAreRefused) {
  const auto refused = [&](const PoolOptions& options) {
    return fails_with(BfcAllocator::create(device, options), ErrorCode::kInvalidArgument);
  };
  EXPECT_TRUE(fails_with(BfcAllocator::create(nullptr), ErrorCode::kInvalidArgument));
  for (const double fraction : {-0.5, 1.01, std::nan("")}) {
    EXPECT_TRUE(refused({.limit = {.fraction = fraction}})) << fraction;
  }
  EXPECT_TRUE(refused({.limit = {.bytes = kGiB, .fraction = 0.5}}));
  EXPECT_TRUE(refused({.smallest_handle_bytes = 8 * kMiB, .largest_handle_bytes = 4 * kMiB}));
  EXPECT_TRUE(refused({.smallest_handle_bytes = SIZE_MAX}));
  EXPECT_TRUE(refused({.mode = static_cast<PoolMode>(7)}));
  EXPECT_TRUE(refused({.release = {.idle_time = std::chrono::milliseconds(-1)}}));
  EXPECT_TRUE(refused({.retry_time = std::chrono::milliseconds(-1)}));
}

TEST_F(Options, ADeviceThatCannotMapGetsRegionsAndTheReason) {
  open(kGiB);
  EXPECT_EQ(pool->mode(), PoolMode::kPages);
  EXPECT_EQ(pool->fallback_reason(), "");
  use_device({.map_pages = false});
  open(kGiB);
  EXPECT_EQ(pool->mode(), PoolMode::kRegions);
  EXPECT_NE(pool->fallback_reason(), "");
  EXPECT_TRUE(fails_with(BfcAllocator::create(device, {.mode = PoolMode::kPages}),
                         ErrorCode::kUnsupported));
}

TEST_F(Options, HandlesStayWithinTheirBounds) {
  open(
      {.limit = {64 * kGiB}, .smallest_handle_bytes = 3 * kMiB, .largest_handle_bytes = 16 * kMiB});
  for (const std::size_t bytes : {kKiB, 5 * kMiB, 333 * kMiB, 601 * kMiB}) take(bytes);
  const Snapshot snapshot = must(pool->snapshot());
  for (const RegionInfo& handle : snapshot.regions) {
    EXPECT_GE(handle.bytes, 4 * kMiB);
    EXPECT_LE(handle.bytes, 16 * kMiB);
  }
}

TEST_F(Options, AnyGranularityWorks) {
  for (const std::size_t page : {4 * kKiB, 768 * kKiB, 64 * kMiB}) {
    use_device({.page_bytes = page});
    open(16 * page);
    EXPECT_EQ(pool->mode(), PoolMode::kPages);
    free_many(*pool, allocate_many(*pool, 8, 2 * page), 2);
    take(8 * page);
    close();
  }
}

TEST_P(Basics, PreallocationTakesTheLimitOrWhatTheDriverHas) {
  open({.limit = {256 * kMiB}, .mode = GetParam(), .preallocate = true});
  EXPECT_EQ(held(), 256 * kMiB);
  const std::uint64_t calls = device->calls(Calls::kMemory);
  free_many(*pool, allocate_many(*pool, 8, 32 * kMiB));
  take(256 * kMiB);
  EXPECT_EQ(device->calls(Calls::kMemory), calls);
  close();
  must(device->set_neighbour_bytes(80 * kGiB - 100 * kMiB));
  open({.limit = {256 * kMiB}, .mode = GetParam(), .preallocate = true});
  EXPECT_GE(held(), 90 * kMiB);
}

TEST_P(Basics, ZeroBytesIsNullAndFreeingNullDoesNothing) {
  open(kGiB);
  EXPECT_EQ(take(0), nullptr);
  give(nullptr);
  EXPECT_EQ(pool->stats().allocation_count, 0U);
  EXPECT_EQ(held(), 0U);
}

TEST_P(Basics, EveryPowerOfTwoAlignmentIsHonoured) {
  open(8 * kGiB);
  for (std::size_t alignment = 1; alignment <= kGiB; alignment *= 2) {
    const auto address = reinterpret_cast<std::uintptr_t>(take(1000, {.alignment = alignment}));
    EXPECT_EQ(address % std::max(alignment, kMinAlignment), 0U) << alignment;
  }
}

TEST_P(Basics, EachMistakeGetsItsOwnErrorAndChangesNothing) {
  open(kGiB);
  void* const freed = take(4000);
  void* const kept = take(4000);
  give(freed);
  const Stream stream = new_stream();
  const std::uint64_t calls = device->calls();
  int local = 0;
  EXPECT_TRUE(fails_with(pool->allocate(SIZE_MAX), ErrorCode::kSizeOverflow));
  EXPECT_TRUE(fails_with(pool->allocate(SIZE_MAX - 255), ErrorCode::kSizeOverflow));
  for (const std::size_t alignment : {std::size_t{0}, std::size_t{3}, 3 * kKiB, SIZE_MAX / 2 + 1}) {
    EXPECT_TRUE(fails_with(pool->allocate(1, {.alignment = alignment}), ErrorCode::kBadAlignment));
  }
  EXPECT_TRUE(fails_with(pool->deallocate(freed), ErrorCode::kDoubleFree));
  EXPECT_TRUE(fails_with(pool->deallocate(&local), ErrorCode::kForeignPointer));
  EXPECT_TRUE(fails_with(pool->deallocate(advanced(kept, 1)), ErrorCode::kInteriorPointer));
  EXPECT_TRUE(fails_with(pool->deallocate(advanced(kept, 256)), ErrorCode::kInteriorPointer));
  EXPECT_TRUE(fails_with(pool->block_info(&local), ErrorCode::kForeignPointer));
  EXPECT_FALSE(pool->block_info(freed));
  EXPECT_FALSE(pool->record_use(freed, stream));
  EXPECT_FALSE(pool->allocate(1, {.group = Group{99}}));
  EXPECT_EQ(device->calls(), calls);
  EXPECT_EQ(pool->stats().live_bytes, 4000U);
  EXPECT_EQ(take(4000), freed);
}

TEST_P(Basics, AnotherPoolsBlockIsForeign) {
  open(kGiB);
  take(kMiB);
  const auto other = make_pool(device, kGiB, GetParam());
  EXPECT_TRUE(
      fails_with(pool->deallocate(must(other->allocate(kMiB))), ErrorCode::kForeignPointer));
}

TEST_P(Basics, StatisticsAreExactAndPeaksCanBeReset) {
  open(kGiB);
  void* const small = take(1001);
  void* const large = take(30 * kMiB + 1);
  give(small);
  take(7);
  give(large);
  Stats stats = pool->stats();
  EXPECT_EQ(stats.allocation_count, 3U);
  EXPECT_EQ(stats.live_blocks, 1U);
  EXPECT_EQ(stats.live_bytes, 7U);
  EXPECT_EQ(stats.peak_live_bytes, 30 * kMiB + 1002);
  EXPECT_EQ(stats.largest_allocation, 30 * kMiB + 1);
  EXPECT_GT(stats.largest_free_block, 30 * kMiB);
  EXPECT_EQ(stats.held_bytes, device->usage().physical_bytes);
  EXPECT_EQ(stats.driver_calls, device->calls(Calls::kMemory));
  must(pool->trim());
  EXPECT_EQ(pool->stats().peak_held_bytes, device->usage().peak_physical_bytes);
  pool->reset_peaks();
  stats = pool->stats();
  EXPECT_EQ(stats.peak_live_bytes, 7U);
  EXPECT_EQ(stats.peak_held_bytes, stats.held_bytes);
  EXPECT_EQ(stats.largest_allocation, 0U);
}

TEST_P(Basics, TheSnapshotListsEveryBlockWithItsTag) {
  open(kGiB);
  const TagScope scope("layer");
  void* const scoped = take(1000);
  void* const freed = take(1000);
  take(3000, {.tag = Tag("own")});
  give(freed);
  const Snapshot snapshot = must(pool->snapshot());
  std::map<void*, BlockInfo> blocks;
  std::size_t total = 0;
  for (const BlockInfo& block : snapshot.blocks) {
    blocks[block.address] = block;
    total += block.granted_bytes;
  }
  EXPECT_EQ(total, held());
  EXPECT_EQ(blocks.at(scoped).tag, Tag("layer"));
  EXPECT_EQ(blocks.at(scoped).granted_bytes, 1024U);
  EXPECT_EQ(blocks.at(freed).state, BlockState::kFree);
  ASSERT_EQ(snapshot.holders.size(), 2U);
  EXPECT_EQ(snapshot.holders[0].tag, Tag("own"));
  EXPECT_EQ(snapshot.holders[0].bytes, 3000U);
}

TEST_P(Basics, TheSmallestHoleThatFitsIsChosenAndNeighboursCoalesce) {
  open({.limit = {kGiB}, .mode = GetParam(), .preallocate = true});
  std::vector<void*> blocks;
  for (const std::size_t size : {40, 8, 20, 8, 30, 8}) blocks.push_back(take(size * kMiB));
  free_many(*pool, blocks, 2);
  void* const best = take(29 * kMiB);
  EXPECT_EQ(best, blocks[4]);
  give(blocks[1]);
  EXPECT_EQ(take(68 * kMiB), blocks[0]);
}

TEST_P(Basics, AnObserverOfHandlesHearsOfEachByteOnce) {
  std::size_t plain = 0;
  std::size_t mapped = 0;
  const Subscription subscription =
      device->observe({[&](void*, std::size_t bytes) { plain += bytes; },
                       [&](void*, std::size_t bytes) { plain -= bytes; },
                       [&](void*, PhysicalHandle handle) { mapped += handle.bytes; },
                       [&](void*, PhysicalHandle handle) { mapped -= handle.bytes; }});
  open(256 * kMiB);
  take(8 * kMiB);
  take(4 * kMiB, {.shareable = true});
  EXPECT_EQ(mapped, pool->mode() == PoolMode::kPages ? 8 * kMiB : 0);
  EXPECT_EQ(plain + mapped, held());
  close();
  EXPECT_EQ(plain | mapped, 0U);
}

TEST_P(Basics, ObserversKnowExactlyWhatIsHeld) {
  std::map<void*, std::size_t> known;
  const Subscription subscription = device->observe(
      {[&](void* address, std::size_t bytes) { EXPECT_TRUE(known.emplace(address, bytes).second); },
       [&](void* address, std::size_t bytes) {
         EXPECT_EQ(known.extract(address).mapped(), bytes);
       }});
  open(256 * kMiB);
  free_many(*pool, allocate_many(*pool, 8, 31 * kMiB), 2);
  (void)pool->allocate(100 * kMiB);
  const Snapshot snapshot = must(pool->snapshot());
  std::map<void*, std::size_t> others = known;
  for (const RegionInfo& region : snapshot.regions) {
    EXPECT_EQ(others[region.address], region.bytes);
    others.erase(region.address);
  }
  std::size_t aliased_bytes = 0;
  for (const AliasInfo& alias : snapshot.aliases) aliased_bytes += alias.bytes;
  for (const auto& [address, bytes] : others) aliased_bytes -= bytes;
  EXPECT_EQ(aliased_bytes, 0U);
  close();
  EXPECT_TRUE(known.empty());
}

/// Allocations and frees of mixed sizes that leave nothing live. Returns each address.
std::vector<void*> run_step(Allocator& pool) {
  std::vector<void*> addresses;
  for (std::size_t index = 0; index < 60; ++index) {
    addresses.push_back(must(pool.allocate((index * index * 7919 % 1000 + 1) << index % 17)));
    if (index % 2 == 1) must(pool.deallocate(addresses[index / 2]));
  }
  free_many(pool, {addresses.begin() + 30, addresses.end()});
  return addresses;
}

TEST_P(Basics, ARepeatedSequenceGetsTheSameAddressesAndMakesNoDriverCall) {
  open(8 * kGiB);
  const std::vector<void*> cold = run_step(*pool);
  run_step(*pool);
  const std::vector<void*> warm = run_step(*pool);
  const std::uint64_t calls = device->calls();
  for (int round = 0; round < 50; ++round) ASSERT_EQ(run_step(*pool), warm) << round;
  EXPECT_EQ(device->calls(), calls);
  open(8 * kGiB);
  EXPECT_EQ(run_step(*pool), cold);
}

}  // namespace
}  // namespace snugfit::test
