#include <algorithm>
#include <set>
#include <thread>

#include "core/status.hpp"
#include "core/text.hpp"
#include "snugfit/budget.hpp"
#include "snugfit/bytes.hpp"
#include "snugfit/config.hpp"
#include "snugfit/out_of_memory.hpp"
#include "support/results.hpp"

namespace snugfit::test {
namespace {

using detail::printable;

TEST(Bytes, AreFormattedInTheLargestUnitThatFits) {
  EXPECT_EQ(format_bytes(0), "0 B");
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(1024), "1.00 KiB");
  EXPECT_EQ(format_bytes(kMiB - 1), "1.00 MiB");
  EXPECT_EQ(format_bytes(kGiB + kGiB / 20), "1.05 GiB");
  EXPECT_EQ(format_bytes(SIZE_MAX), "16.00 EiB");
}

TEST(Bytes, AreReadAsPeopleTypeThem) {
  for (const char* text :
       {"8GiB", "8 gb", "8G", " 8\tGi ", "8192MiB", "8.0g", "8589934592 bytes"}) {
    EXPECT_EQ(must(parse_bytes(text)), 8 * kGiB) << text;
  }
  EXPECT_EQ(must(parse_bytes(".5k")), 512U);
  EXPECT_EQ(must(parse_bytes("0.1k")), 102U);
  EXPECT_EQ(must(parse_bytes("18446744073709551615")), SIZE_MAX);
}

TEST(Bytes, ThatAreNoSizeAreRefusedWithTheText) {
  for (const char* text :
       {"", "GiB", ".", "-1", "1e9", "1,5G", "1.2.3M", "8 GB x", "0x10", "1.5"}) {
    EXPECT_TRUE(fails_with(parse_bytes(text), ErrorCode::kInvalidArgument, text)) << text;
  }
  for (const char* text : {"18446744073709551616", "16384P"}) {
    EXPECT_TRUE(fails_with(parse_bytes(text), ErrorCode::kSizeOverflow, text)) << text;
  }
}

TEST(Text, ThatCouldDisturbATerminalIsEscaped) {
  EXPECT_EQ(printable("gr\xc3\xb6\xc3\x9f"
                      "e \xf0\x9f\x98\x80"),
            "gr\xc3\xb6\xc3\x9f"
            "e \xf0\x9f\x98\x80");
  EXPECT_EQ(printable("a\n\x1b[2J\x7f"), R"(a\x0a\x1b[2J\x7f)");
  EXPECT_EQ(printable("\xc2\x9b \xc0\xaf \xed\xa0\x80 \xe2\x82"),
            R"(\xc2\x9b \xc0\xaf \xed\xa0\x80 \xe2\x82)");
  EXPECT_EQ(printable("\xe2\x80\xae"), R"(\xe2\x80\xae)");
  EXPECT_EQ(printable("abcd", 4), "abcd");
  EXPECT_EQ(printable("abcde", 4), "abcd...");
}

TEST(Tags, AreEqualWhenTheirNamesAre) {
  const Tag tag(std::string("weights"));
  EXPECT_EQ(tag, Tag("weights"));
  EXPECT_NE(tag, Tag("gradients"));
  EXPECT_EQ(Tag::from_id(tag.id()).name(), "weights");
  EXPECT_EQ(Tag(""), Tag());
  EXPECT_EQ(Tag::from_id(UINT32_MAX).name(), "");
}

TEST(Tags, PastTheFirstFewThousandLastOnlyWhileTheyAreHeld) {
  for (int index = 0; index < 4096; ++index) (void)Tag("early " + std::to_string(index));
  const auto pool = must(open_allocator("device=simulated")).top;
  const auto name_of = [](std::uint32_t id) { return std::string(Tag::from_id(id).name()); };
  std::uint32_t id = 0;
  void* block = nullptr;
  {
    const TagScope scope("request 1");
    id = Tag::current().id();
    block = must(pool->allocate(1));
  }
  EXPECT_EQ(name_of(id), "request 1");
  std::optional<Snapshot> snapshot = must(pool->snapshot());
  must(pool->deallocate(block));
  EXPECT_EQ(snapshot->holders.at(0).tag.name(), "request 1");
  snapshot.reset();
  EXPECT_EQ(name_of(id), "");
}

TEST(Tags, ScopesNestAndBelongToOneThread) {
  {
    const TagScope outer("outer");
    {
      const TagScope inner("inner");
      EXPECT_EQ(Tag::current().name(), "inner");
      std::thread([] { EXPECT_EQ(Tag::current(), Tag()); }).join();
    }
    EXPECT_EQ(Tag::current().name(), "outer");
  }
  EXPECT_EQ(Tag::current(), Tag());
}

TEST(Errors, OutliveTheResultTheyCameFrom) {
  Status copy;
  {
    const Result<int> failed = Error(ErrorCode::kNotFound, "no such thing");
    EXPECT_THROW(failed.value(), std::bad_optional_access);
    copy = failed.error();
  }
  EXPECT_TRUE(fails_with(copy, ErrorCode::kNotFound, "no such thing"));
  EXPECT_EQ(copy.error().report(), nullptr);
}

TEST(Errors, AreThrownByValueWithTheirOwnMessage) {
  const Error error(ErrorCode::kNotFound, "no such stream");
  const auto thrown_by = [](const std::function<void()>& call) -> std::string {
    try {
      call();
    } catch (const BadResultAccess& thrown) {
      return to_string(thrown.error().code()) + std::string(": ") + thrown.what();
    }
    return "nothing";
  };
  const Result<int> constant = error;
  EXPECT_EQ(thrown_by([&] { constant.value(); }), "not_found: no such stream");
  EXPECT_EQ(thrown_by([&] { Result<int>(error).value(); }), "not_found: no such stream");
  EXPECT_EQ(thrown_by([&] { Status(error).value(); }), "not_found: no such stream");
  EXPECT_EQ(thrown_by([&] { Status().value(); }), "nothing");
}

TEST(Errors, EveryCodeHasItsOwnName) {
  std::set<std::string> names{to_string(ErrorCode{})};
  for (int code = 1; code <= static_cast<int>(ErrorCode::kHostMemoryExhausted); ++code) {
    EXPECT_TRUE(names.insert(to_string(static_cast<ErrorCode>(code))).second) << code;
  }
}

TEST(Errors, AnExhaustedHeapBecomesOne) {
  const Status status = detail::catching([]() -> Status { throw std::bad_alloc(); });
  EXPECT_TRUE(fails_with(status, ErrorCode::kHostMemoryExhausted, "no memory"));
}

TEST(Explanations, FitOneScreenWhateverTheCauseAndTheTags) {
  OutOfMemoryReport report{.allocator = "p\nool", .requested_bytes = 3 * kMiB};
  report.holders.assign(1000, {Tag(std::string(5000, '\n')), kMiB, 2});
  report.neighbours.assign(1000, {.allocator = "other", .held_bytes = kMiB});
  std::set<std::string> advice;
  for (int cause = 1; cause <= static_cast<int>(OutOfMemoryCause::kLargestAllocation); ++cause) {
    report.cause = static_cast<OutOfMemoryCause>(cause);
    const Error error(report);
    const std::string text = error.message();
    EXPECT_EQ(error.report()->cause, report.cause);
    EXPECT_LE(std::count(text.begin(), text.end(), '\n'), 14) << text;
    EXPECT_LE(text.size(), 1500U) << text;
    EXPECT_NE(text.find("3.00 MiB (3145728 bytes)"), text.npos) << text;
    EXPECT_TRUE(advice.insert(text.substr(text.find("Advice: "))).second) << text;
  }
}

TEST(Explanations, AdviseKeepingLessWhereLiveDataAllButFillsTheRoom) {
  OutOfMemoryReport report{.cause = OutOfMemoryCause::kFragmentation, .requested_bytes = kMiB};
  report.room_bytes = report.held_bytes = 100 * kMiB;
  for (const std::size_t percent : {90UL, 98UL}) {
    report.live_bytes = percent * kMiB;
    const std::string text = explain(report);
    EXPECT_EQ(text.find("Advice: keep less alive") != text.npos, percent == 98) << text;
  }
}

TEST(Budgets, RefuseWhatPassesTheLimitEvenOnceItIsLowered) {
  Budget budget(100);
  EXPECT_TRUE(budget.try_take(60));
  EXPECT_FALSE(budget.try_take(41) || budget.try_take(SIZE_MAX));
  budget.set_limit(50);
  EXPECT_EQ(budget.available_bytes(), 0U);
  EXPECT_FALSE(budget.try_take(1));
  budget.give_back(20);
  EXPECT_TRUE(budget.try_take(10));
}

}  // namespace
}  // namespace snugfit::test
