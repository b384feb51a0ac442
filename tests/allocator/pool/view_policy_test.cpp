// The rules of views, as tables of plain values.
#include <gtest/gtest.h>

#include <string>

#include "allocator/pool/memory/aliases.hpp"
#include "allocator/pool/policy/sizes.hpp"
#include "allocator/pool/policy/stitch.hpp"

namespace snugfit::detail {
namespace {

constexpr Address kHome = 1024 * kGiB;
constexpr Address kView = 2048 * kGiB;
constexpr std::size_t kHandle = 4 * kMiB;

Range handle(char letter) {
  const Address begin = kHome + static_cast<std::size_t>(letter - 'a') * kHandle;
  return {begin, begin + kHandle};
}

char letter_of(Range range) { return static_cast<char>('a' + (range.begin - kHome) / kHandle); }

/// A letter is a free handle and `#` one in use. `|` starts the next view, and the digit under each
/// is the stitch that mapped it.
std::vector<Alias> aliases_in(const std::string& handles, const std::string& serials) {
  std::vector<Alias> aliases;
  Address view = kView;
  Address at = kView;
  for (std::size_t index = 0; index < handles.size(); ++index) {
    if (handles[index] == '|') {
      view = at;
      continue;
    }
    if (handles[index] != '#') {
      aliases.push_back({view, at, handle(handles[index]), std::uint64_t(serials[index] - '0')});
    }
    at += kHandle;
  }
  return aliases;
}

std::string letters_of(std::span<const Alias> pieces) {
  std::string letters;
  for (const Alias& piece : pieces) letters += letter_of(piece.home);
  return letters;
}

TEST(ViewPolicy, TheOldestPlaceThatHasNoByteTwiceIsTaken) {
  struct Case {
    const char* handles;
    const char* serials;
    std::size_t wanted;
    const char* pieces;
  };
  const Case cases[] = {
      {"ace", "111", 2, "ac"},     {"a#ceg", "11111", 2, "ce"},     {"ac|eg", "22 11", 2, "eg"},
      {"ac|eg", "13 22", 2, "eg"}, {"ac|eg", "11 22", 3, ""},       {"acaeg", "11222", 3, "cae"},
      {"acac", "1122", 3, ""},     {"aacc#eg", "1234556", 2, "ac"},
  };
  for (const Case& each : cases) {
    const auto free = aliases_in(each.handles, each.serials);
    EXPECT_EQ(letters_of(oldest_fit(free, {each.wanted * kHandle})), each.pieces) << each.handles;
  }
}

TEST(ViewPolicy, ABlockIsAlignedAndTakesNoMoreThanItsSize) {
  auto free = aliases_in("ace", "111");
  free[0] = free[0].showing({handle('a').begin + kKiB, handle('a').end});
  const std::vector<Alias> pieces = oldest_fit(free, {kHandle, kMiB});
  ASSERT_EQ(pieces.size(), 2U);
  EXPECT_EQ(range_of(pieces), (Range{kView + kMiB, kView + kMiB + kHandle}));
  EXPECT_EQ(pieces[0].home, (Range{handle('a').begin + kMiB, handle('a').end}));
  EXPECT_EQ(pieces[1].home, (Range{handle('c').begin, handle('c').begin + kMiB}));
}

TEST(ViewPolicy, ATailEndsAtAHoleOrAtAHandleThatItHasAlready) {
  const auto free = aliases_in("a#ce|gikgm", "1111 22222");
  const std::vector<Stretch> tails = last_stretches(free);
  ASSERT_EQ(tails.size(), 2U);
  EXPECT_EQ(letters_of(tails[0]), "ce");
  EXPECT_EQ(letters_of(tails[1]), "ikgm");
}

std::string stitched(const std::vector<FreeHandle>& free, std::size_t bytes, Stretch tail = {}) {
  std::string letters;
  for (const Range& each : handles_to_stitch(free, bytes, tail)) letters += letter_of(each);
  return letters;
}

TEST(ViewPolicy, HandlesThatWereIdleMostLatelyAreStitchedFirst) {
  const Range run{handle('a').begin, handle('c').end};
  const std::vector<FreeHandle> free = {{handle('a'), run, 4},
                                        {handle('b'), run, 4},
                                        {handle('c'), run, 4},
                                        {handle('e'), handle('e'), 6}};
  EXPECT_EQ(stitched(free, kHandle), "e");
  EXPECT_EQ(stitched(free, 2 * kHandle + 1), "ebc");
  EXPECT_EQ(stitched(free, 4 * kHandle + 1), "");
  EXPECT_EQ(stitched(free, kHandle, aliases_in("ec", "11")), "b");
}

TEST(ViewPolicy, PartsOfHandlesAreStitchedOnlyWhereWholeOnesFallShort) {
  const auto start_of = [](char letter, std::size_t bytes) {
    return FreeHandle{handle(letter), {handle(letter).begin, handle(letter).begin + bytes}};
  };
  const std::vector<FreeHandle> free = {{handle('a'), {handle('a').end - kMiB, handle('a').end}},
                                        {handle('c'), handle('c'), 1},
                                        start_of('e', 3 * kMiB),
                                        start_of('g', kMiB)};
  EXPECT_EQ(stitched(free, kHandle), "c");
  EXPECT_EQ(stitched(free, kHandle + kMiB), "cg");
  EXPECT_EQ(stitched(free, kHandle + 3 * kMiB), "ce");
  EXPECT_EQ(stitched(free, kHandle + 4 * kMiB), "ace");
  EXPECT_EQ(stitched(free, kHandle + 4 * kMiB, aliases_in("z", "1")), "");
}

TEST(ViewPolicy, AHistoryCountsTheStitchesThatItMissedAsBusy) {
  IdleHistory history;
  EXPECT_EQ(history.note_idle(1), 0x8000'0000U);
  EXPECT_EQ(history.note_idle(1), 0x8000'0000U);
  EXPECT_EQ(history.note_idle(3), 0xa000'0000U);
  EXPECT_EQ(history.note_idle(35), 0x8000'0000U);
}

TEST(ViewPolicy, SlotsShrinkAndThenStopAsAddressesRunShort) {
  EXPECT_EQ(slot_bytes(kGiB, 64 * kGiB, 32 * kGiB), 4 * kGiB);
  EXPECT_EQ(slot_bytes(kGiB, 64 * kGiB, 16 * kGiB), kGiB);
  EXPECT_EQ(slot_bytes(kGiB, 64 * kGiB, 4 * kGiB), 0U);
}

TEST(AliasIndex, FindsLongAndShortAliasesBeforeAndAfterTheyAreCut) {
  Aliases aliases;
  const Range handles[] = {handle('a'), handle('b'), handle('c'), handle('d'), handle('c')};
  for (const Alias& alias : aliases_of(handles, {kView, kView, {}, 1})) aliases.add(alias);
  const auto showing = [&](char letter) {
    const Range run = handle(letter);
    std::vector<Alias> parts;
    aliases.add_showing({&run, 1}, parts);
    return parts.size();
  };
  EXPECT_EQ(aliases.by_address().size(), 2U);
  EXPECT_EQ(showing('c'), 2U);
  EXPECT_EQ(aliases.address_of(handle('d')), kView + 3 * kHandle);

  aliases.split_at(kView + 2 * kHandle);
  aliases.remove_front(kView + 2 * kHandle, kHandle);
  EXPECT_EQ(showing('b') + showing('c') + showing('d') + showing('e'), 3U);
  EXPECT_EQ(aliases.address_of(handle('c')), kView + 4 * kHandle);
  EXPECT_EQ(aliases.bytes(), 4 * kHandle);
}

}  // namespace
}  // namespace snugfit::detail
