// What every allocator promises of its blocks and its books.
#include <limits>
#include <random>
#include <set>
#include <thread>

#include "conformance/allocator/subject.hpp"
#include "core/address.hpp"

namespace snugfit::test {
namespace {

using detail::to_address;
using detail::to_pointer;

void zero_and_null(const Subject& subject) {
  const auto allocator = subject.make();
  EXPECT_EQ(must(allocator->allocate(0)), nullptr);
  must(allocator->deallocate(nullptr));
  EXPECT_EQ(allocator->stats().allocation_count, 0U);
  EXPECT_EQ(allocator->stats().held_bytes, 0U);
  EXPECT_EQ(allocator->device(), subject.device());
}

void alignment(const Subject& subject) {
  const auto allocator = subject.make();
  for (std::size_t alignment = 1; alignment <= 2 * kMiB; alignment *= 2) {
    void* const block = must(allocator->allocate(300, {.alignment = alignment}));
    EXPECT_EQ(to_address(block) % std::max(alignment, kMinAlignment), 0U) << alignment;
    subject.fill(block, 7, 300);
    if (alignment > 4 * kKiB) must(allocator->deallocate(block));
  }
  must(allocator->check_invariants());
}

void bad_requests(const Subject& subject) {
  const auto allocator = subject.make();
  constexpr std::size_t kHuge = std::numeric_limits<std::size_t>::max();
  for (const std::size_t bytes : {kHuge, kHuge - 255, kMaxRequestBytes + 1}) {
    EXPECT_TRUE(fails_with(allocator->allocate(bytes), ErrorCode::kSizeOverflow)) << bytes;
  }
  for (const std::size_t bad : {std::size_t{0}, std::size_t{3}, std::size_t{768}, kHuge / 2 + 1}) {
    EXPECT_TRUE(fails_with(allocator->allocate(8, {.alignment = bad}), ErrorCode::kBadAlignment))
        << bad;
  }
  EXPECT_FALSE(allocator->allocate(8, {.group = Group{12345}}));
  EXPECT_EQ(allocator->stats().live_blocks, 0U);
  must(allocator->check_invariants());
}

void misuse(const Subject& subject) {
  const auto allocator = subject.make();
  void* const kept = must(allocator->allocate(1000));
  void* const freed = must(allocator->allocate(1000));
  void* const inside = to_pointer(to_address(kept) + 8);
  int foreign = 0;
  subject.fill(kept, 5, 1000);
  must(allocator->deallocate(freed));

  EXPECT_TRUE(fails_with(allocator->deallocate(freed), ErrorCode::kDoubleFree));
  EXPECT_TRUE(fails_with(allocator->deallocate(inside), ErrorCode::kInteriorPointer, "8 bytes"));
  EXPECT_TRUE(fails_with(allocator->deallocate(&foreign), ErrorCode::kForeignPointer));
  for (void* const pointer : {freed, inside, static_cast<void*>(&foreign)}) {
    EXPECT_FALSE(allocator->block_info(pointer));
  }

  EXPECT_EQ(allocator->stats().live_bytes, 1000U);
  EXPECT_TRUE(subject.holds(kept, 5, 1000));
  must(allocator->check_invariants());
  must(allocator->deallocate(kept));
}

void statistics(const Subject& subject) {
  const auto allocator = subject.make();
  void* const large = must(allocator->allocate(3 * kMiB + 1));
  must(allocator->allocate(100));
  must(allocator->deallocate(large));
  Stats stats = allocator->stats();
  EXPECT_EQ(stats.allocation_count, 2U);
  EXPECT_EQ(stats.live_blocks, 1U);
  EXPECT_EQ(stats.live_bytes, 100U);
  EXPECT_EQ(stats.peak_live_bytes, 3 * kMiB + 101);
  EXPECT_EQ(stats.largest_allocation, 3 * kMiB + 1);
  EXPECT_EQ(stats.limit_bytes, kConformanceLimit);
  EXPECT_EQ(stats.held_bytes, subject.budget().used_bytes());
  EXPECT_GE(stats.held_bytes, stats.live_bytes);
  EXPECT_GE(stats.peak_held_bytes, stats.peak_live_bytes);
  EXPECT_GT(stats.driver_calls, 0U);
  EXPECT_EQ(stats.failure_count, 0U);

  allocator->reset_peaks();
  stats = allocator->stats();
  EXPECT_EQ(stats.peak_live_bytes, 100U);
  EXPECT_EQ(stats.peak_held_bytes, stats.held_bytes);
  EXPECT_EQ(stats.largest_allocation, 0U);
}

void tags_and_snapshot(const Subject& subject) {
  const auto allocator = subject.make();
  const TagScope scope("activations");
  void* const scoped = must(allocator->allocate(1001));
  void* const named = must(allocator->allocate(5000, {.tag = Tag("weights")}));
  const BlockInfo info = must(allocator->block_info(scoped));
  EXPECT_EQ(info.address, scoped);
  EXPECT_EQ(info.requested_bytes, 1001U);
  EXPECT_GE(info.granted_bytes, 1001U);
  EXPECT_EQ(info.tag.name(), "activations");

  const Snapshot snapshot = must(allocator->snapshot());
  std::set<void*> live;
  detail::Address end = 0;
  for (const BlockInfo& block : snapshot.blocks) {
    EXPECT_GE(to_address(block.address), end);
    end = to_address(block.address) + block.granted_bytes;
    if (block.state == BlockState::kLive) live.insert(block.address);
  }
  EXPECT_TRUE(live == std::set({scoped, named}));
  std::size_t region_bytes = 0;
  for (const RegionInfo& region : snapshot.regions) region_bytes += region.bytes;
  EXPECT_EQ(region_bytes, snapshot.stats.held_bytes);
  ASSERT_EQ(snapshot.holders.size(), 2U);
  EXPECT_EQ(snapshot.holders[0].tag.name(), "weights");
  EXPECT_EQ(snapshot.holders[0].bytes, 5000U);
}

void ids(const Subject& subject) {
  const auto allocator = subject.make();
  std::set<std::uint64_t> seen{0};
  for (int round = 0; round < 20; ++round) {
    void* const block = must(allocator->allocate(512));
    EXPECT_TRUE(seen.insert(must(allocator->block_info(block)).id).second);
    must(allocator->deallocate(block));
  }
}

/// Allocates and frees at random, and rereads each block before it goes.
void churn(const Subject& subject, Allocator& allocator, unsigned seed) {
  struct Slot {
    void* block = nullptr;
    std::size_t bytes = 0;
    std::uint8_t value = 0;
  };
  std::mt19937 random(seed);
  std::vector<Slot> slots(8);
  const auto empty = [&](Slot& slot) {
    if (slot.block == nullptr) return;
    EXPECT_TRUE(subject.holds(slot.block, slot.value, slot.bytes));
    EXPECT_TRUE(allocator.deallocate(std::exchange(slot.block, nullptr)));
  };
  for (int step = 0; step < 100; ++step) {
    Slot& slot = slots[random() % slots.size()];
    empty(slot);
    slot.bytes = 1 + random() % (std::size_t{1} << (4 + random() % 15));
    slot.value = static_cast<std::uint8_t>(random());
    const Result<void*> block = allocator.allocate(slot.bytes);
    ASSERT_TRUE(block) << block.error().message();
    slot.block = *block;
    subject.fill(slot.block, slot.value, slot.bytes);
    if (step % 40 == 39) {
      EXPECT_TRUE(allocator.trim());
      EXPECT_TRUE(allocator.snapshot());
      EXPECT_TRUE(allocator.check_invariants());
    }
  }
  for (Slot& slot : slots) empty(slot);
}

void threads(const Subject& subject) {
  const auto allocator = subject.make();
  std::vector<std::thread> workers;
  for (unsigned seed = 1; seed <= 3; ++seed) {
    workers.emplace_back([&, seed] { churn(subject, *allocator, seed); });
  }
  for (std::thread& worker : workers) worker.join();
  EXPECT_EQ(allocator->stats().allocation_count, 300U);
  EXPECT_EQ(allocator->stats().live_bytes, 0U);
  must(allocator->check_invariants());
}

}  // namespace

std::vector<Check> block_checks() {
  return {{"ZeroBytesAndNullDoNothing", zero_and_null},
          {"HonoursEveryAlignment", alignment},
          {"RefusesBadRequests", bad_requests},
          {"NamesMisuseAndStaysIntact", misuse},
          {"KeepsStatistics", statistics},
          {"DescribesBlocksAndTags", tags_and_snapshot},
          {"NeverRepeatsAnId", ids},
          {"ThreadsKeepTheirOwnBytes", threads}};
}

}  // namespace snugfit::test
