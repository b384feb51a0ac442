// The pool's rules, as tables of plain values.
#include <gtest/gtest.h>

#include <string>

#include "allocator/pool/policy/donors.hpp"
#include "allocator/pool/policy/sizes.hpp"
#include "allocator/pool/policy/window.hpp"

namespace snugfit::detail {
namespace {

constexpr Address kBase = 1024 * kGiB;
constexpr std::size_t kQuarter = 512 * kKiB;
constexpr Geometry kPages{{kBase, 2 * kBase}, 4 * kQuarter, 64 * kMiB};

/// A letter is a quarter of a page: `#` is live, `.` a gap, and each other letter a free block.
std::vector<Piece> pieces_of(const std::string& picture) {
  std::vector<Piece> pieces;
  for (std::size_t at = 0; at < picture.size(); ++at) {
    const char before = at == 0 ? '#' : picture[at - 1];
    if (picture[at] == '#') continue;
    if (picture[at] != before) {
      pieces.push_back({{kBase + at * kQuarter}, picture[at] == '.', before == '#'});
    }
    pieces.back().range.end = kBase + (at + 1) * kQuarter;
  }
  return pieces;
}

TEST(Policy, AWindowMissesTheLeastMemoryAndThenFitsBest) {
  struct Case {
    const char* memory;
    const char* block;  // Where it goes.
    std::size_t missing_pages;
    std::size_t alignment = kMinAlignment;
  };
  const Case cases[] = {
      {"aaaaaa#bbbb#cccc", "       xxx", 0},
      {"aaa#bbb", "xxx", 0},
      {"aabb#cccccc", "xxxx", 0},
      {"###a........#bbb", "             xxx", 0},
      {"#aaa........", " xxxxx", 1},
      {"....####........aaaa", "              xxxxxx", 1},
      {"....aaaa....bbbbbbbb", "    xxxxxxxxxxxxxx", 1},
      {"........#aaa....####....", "         xxxxxxx", 1},
      {"............####....", "                xx", 1},
      {"#aaaa#bbbbbbb", "        xxx", 0, 4 * kQuarter},
      {"####............", "        xx", 1, 8 * kQuarter},
  };
  for (const Case& each : cases) {
    SCOPED_TRACE(each.memory);
    const std::string block = each.block;
    const Range wanted{kBase + block.find('x') * kQuarter, kBase + block.size() * kQuarter};
    const std::vector<Piece> pieces = pieces_of(each.memory);
    const auto window = best_window(pieces, {wanted.size(), each.alignment}, kPages);
    ASSERT_TRUE(window);
    EXPECT_EQ((window->block.begin - kBase) / kQuarter, block.find('x'));
    EXPECT_EQ(window->block.size(), wanted.size());
    EXPECT_EQ(window->missing_bytes, each.missing_pages * kPages.page_bytes);
    EXPECT_TRUE(pieces.at(window->first_piece).range.contains(wanted.begin));
  }
}

TEST(Policy, AWindowLiesWithinOneRun) {
  EXPECT_FALSE(best_window({}, {kQuarter}, kPages));
  EXPECT_FALSE(best_window(pieces_of("aa#bb#cc"), {3 * kQuarter}, kPages));
  EXPECT_FALSE(best_window(pieces_of("#aaaaa"), {3 * kQuarter, 4 * kQuarter}, kPages));
  std::vector<Piece> two_regions = pieces_of("aabb");
  two_regions[1].starts_run = true;
  EXPECT_FALSE(best_window(two_regions, {3 * kQuarter}, Geometry{}));
}

TEST(Policy, AHandleIsAFixedShareOfTheLimitInWholePages) {
  const std::pair<std::size_t, std::size_t> cases[] = {
      {0, 2 * kMiB},          {5 * kGiB, 2 * kMiB},   {7 * kGiB, 4 * kMiB}, {80 * kGiB, 40 * kMiB},
      {81 * kGiB, 40 * kMiB}, {83 * kGiB, 42 * kMiB}, {kBase, 64 * kMiB},   {SIZE_MAX, 64 * kMiB}};
  for (const auto& [limit, handle] : cases) EXPECT_EQ(handle_bytes(kPages, limit), handle) << limit;
}

TEST(Policy, RegionsDoubleWithinAShareAndShrinkByATenthAfterARefusal) {
  EXPECT_EQ(region_bytes({256, 0, 80 * kGiB}), 2 * kMiB);
  EXPECT_EQ(region_bytes({256, 8 * kMiB, 80 * kGiB}), 16 * kMiB);
  EXPECT_EQ(region_bytes({24 * kMiB, 64 * kMiB, 80 * kGiB}), 120 * kMiB) << "whole blocks";
  EXPECT_EQ(region_bytes({9 * kGiB, 0, 16 * kGiB}), 9 * kGiB);
  EXPECT_LT(region_bytes({256, 8 * kGiB, 16 * kGiB}), 2 * kGiB);
  EXPECT_EQ(smaller_region_bytes(kMiB, 10 * kMiB), 9 * kMiB);
  EXPECT_EQ(smaller_region_bytes(19 * kMiB, 20 * kMiB), 19 * kMiB);
}

TEST(Policy, AReservationCoversTheLimitManyTimesAndTheDeviceTwice) {
  struct Case {
    std::size_t limit, device;
    bool insists;
    std::size_t wanted, fewest;
  };
  const Case cases[] = {{10 * kGiB, 40 * kGiB, false, 160 * kGiB, 40 * kGiB},
                        {10 * kGiB, 40 * kGiB, true, 160 * kGiB, 20 * kGiB},
                        {kGiB, 80 * kGiB, false, 160 * kGiB, 4 * kGiB},
                        {kMiB, 0, true, 16 * kGiB, 4 * kMiB},
                        {SIZE_MAX, 0, false, kMaxRequestBytes / 4, kMaxRequestBytes / 4}};
  for (const Case& each : cases) {
    const Reservation made = reservation_for(each.limit, each.device, 2 * kMiB, each.insists);
    EXPECT_EQ(made.wanted_bytes, each.wanted) << each.limit;
    EXPECT_EQ(made.fewest_bytes, each.fewest) << each.limit;
  }
}

TEST(Policy, SpansAreGenerousOnlyWhileAddressesArePlentiful) {
  using enum SpanWish::Purpose;
  struct Case {
    SpanWish wish;
    std::size_t unlent, span;
  };
  const Case cases[] = {{{kFirstShard, kMiB}, 128 * kGiB, 64 * kGiB},
                        {{kOtherShard, kMiB}, 64 * kGiB, 4 * kGiB},
                        {{kGroup, kMiB}, 64 * kGiB, kGiB},
                        {{kSmallBlocks, kKiB}, 64 * kGiB, 64 * kMiB},
                        {{kGroup, kMiB}, 8 * kGiB, 2 * kMiB},
                        {{kGroup, kMiB, 100 * kMiB}, 8 * kGiB, 100 * kMiB},
                        {{kGroup, 3 * kGiB}, 64 * kGiB, 6 * kGiB}};
  for (const Case& each : cases)
    EXPECT_EQ(span_bytes(each.wish, 128 * kGiB, each.unlent), each.span);
}

TEST(Policy, FinishedMemoryMovesFirstAndPendingMemoryOldestFirst) {
  const Donor donors[] = {{.range = {0, 100}, .work_age = 9},
                          {.range = {100, 110}},
                          {.range = {200, 230}, .holds_small_blocks = true},
                          {.range = {300, 320}},
                          {.range = {400, 405}, .work_age = 7}};
  const std::pair<std::size_t, Shares> cases[] = {
      {0, {0, 0, 0, 0, 0}},     {15, {0, 0, 0, 15, 0}},   {25, {0, 5, 0, 20, 0}},
      {40, {0, 10, 10, 20, 0}}, {70, {5, 10, 30, 20, 5}}, {999, {100, 10, 30, 20, 5}}};
  for (const auto& [bytes, shares] : cases)
    EXPECT_EQ(shares_to_move(donors, bytes), shares) << bytes;
}

TEST(Policy, TheReleasePolicyKeepsWhatBestFitWouldUseFirst) {
  const Donor donors[] = {
      {.range = {0, 10}, .is_parked = true}, {.range = {50, 70}}, {.range = {20, 30}}};
  const std::pair<std::size_t, Shares> cases[] = {
      {0, {10, 20, 10}}, {15, {10, 15, 0}}, {35, {5, 0, 0}}, {99, {0, 0, 0}}};
  for (const auto& [kept, shares] : cases)
    EXPECT_EQ(shares_to_release(donors, kept), shares) << kept;
}

}  // namespace
}  // namespace snugfit::detail
