#include "placement/block_map.hpp"

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "placement/offset_table.hpp"

namespace snugfit::detail {
namespace {

constexpr std::uint64_t kUnit = 256;
constexpr std::uint64_t kRefused = ~std::uint64_t{0};

/// One free range of offsets, used as an arena's lane uses it. Sizes and offsets are in units.
class Placement : public testing::Test {
 protected:
  static constexpr std::uint64_t kUnits = 1 << 16;

  Placement() {
    blocks_.reserve(1);
    blocks_.give(set_, blocks_.append(kNoNode, 0, kUnits * kUnit), 0);
  }

  std::uint64_t take(std::uint64_t size) {
    blocks_.reserve(1);
    taken_.fit(blocks_);
    const NodeId found = blocks_.find(set_, size * kUnit);
    if (found == kNoNode) return kRefused;
    const NodeId id = blocks_.take_front(set_, found, size * kUnit);
    taken_.insert(blocks_, id);
    return blocks_[id].offset / kUnit;
  }

  const Node& give(std::uint64_t offset, std::uint64_t stamp = 0) {
    NodeId& link = taken_.link_to(blocks_, offset * kUnit);
    const NodeId id = link;
    OffsetTable::erase(blocks_, link);
    return blocks_[blocks_.give(set_, id, stamp)];
  }

  BlockMap blocks_;
  FreeSet set_{.id = 1};
  OffsetTable taken_;
};

TEST_F(Placement, AFreeMergesBothNeighboursAndKeepsTheLatestStamp) {
  for (int block = 0; block < 4; ++block) take(10);
  give(0, 7);
  give(20, 3);
  const Node& merged = give(10, 5);
  EXPECT_EQ(std::tuple(merged.offset, merged.size, merged.stamp), std::tuple(0U, 30 * kUnit, 7U));
  EXPECT_EQ(set_.count, 2U);
}

TEST_F(Placement, BlocksOfAnotherSetDoNotMerge) {
  FreeSet other{.id = 2};
  for (int block = 0; block < 3; ++block) take(10);
  blocks_.give(other, taken_.find(blocks_, 10 * kUnit), 0);
  EXPECT_EQ(give(0).size, 10 * kUnit);
  EXPECT_EQ(blocks_.largest(other), 10 * kUnit);
}

TEST_F(Placement, ChoosesTheSmallestHoleAndOfEqualOnesTheLowest) {
  std::mt19937 random(1);
  std::map<std::uint64_t, std::uint64_t> live{{kUnits, 0}};
  const auto best_hole = [&](std::uint64_t size) {
    std::pair best{kRefused, kRefused};
    std::uint64_t start = 0;
    for (const auto& [offset, length] : live) {
      if (offset - start >= size) best = std::min(best, {offset - start, start});
      start = offset + length;
    }
    return best.second;
  };
  int refusals = 0;
  for (int step = 0; step < 10000; ++step) {
    if (live.size() > 1 && random() % 5 < 2) {
      const auto block = std::next(live.begin(), static_cast<long>(random() % (live.size() - 1)));
      give(block->first);
      live.erase(block);
    } else {
      const std::uint64_t size = 1 + random() % 1000;
      const std::uint64_t expected = best_hole(size);
      ASSERT_EQ(take(size), expected) << "step " << step;
      if (expected == kRefused) {
        ++refusals;
      } else {
        live[expected] = size;
      }
    }
    ASSERT_STREQ(blocks_.audit(set_), nullptr) << "step " << step;
  }
  EXPECT_GT(refusals, 100);
}

TEST_F(Placement, ACrowdedSetStillMergesBackIntoOneBlock) {
  constexpr std::uint64_t kBlocks = 8 * BlockMap::kCrowded;
  for (std::uint64_t block = 0; block < kBlocks; ++block) ASSERT_EQ(take(3), 3 * block);
  for (std::uint64_t block = 0; block < kBlocks; block += 2) give(3 * block);
  EXPECT_GT(set_.count, BlockMap::kCrowded);
  EXPECT_EQ(taken_.find(blocks_, 0), kNoNode);
  for (std::uint64_t block = 1; block < kBlocks; block += 2) give(3 * block);
  EXPECT_EQ(take(kUnits), 0U);
}

}  // namespace
}  // namespace snugfit::detail
