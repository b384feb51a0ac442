#include <sys/resource.h>

#include <algorithm>
#include <vector>

#include "support/child_process.hpp"
#include "trace/trace_support.hpp"

namespace snugfit::test {
namespace {

using namespace std::string_literals;

constexpr ErrorCode kMalformed = ErrorCode::kMalformedInput;
const std::string kFixture = SNUGFIT_SOURCE_DIR "/tests/trace/version-1.csv";
const std::string kRows = "alloc,7,1024,0\nalloc,9,1234567,3\nfree,7,1024,0\n";
const std::string kEvents = "alloc 0 1024 @0; alloc 1 1234567 @1; free 0 1024 @0; ";

Result<Trace> parse_bytewise(const std::string& text) {
  TraceReader reader;
  for (const char& byte : text) (void)reader.feed({&byte, 1});
  return reader.finish();
}

std::string replaced(const std::string& text, char from, const std::string& to) {
  std::string result;
  for (const char letter : text) result += letter == from ? to : std::string(1, letter);
  return result;
}

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

TEST(Trace, KnowsItsPeakAndWhoHeldIt) {
  Trace trace;
  must(trace.append({.id = 1, .bytes = 100, .tag = "small"}));
  must(trace.append({.id = 2, .bytes = 300, .tag = "large"}));
  must(trace.append({.op = TraceOp::kFailed, .bytes = 9000, .tag = "refused"}));
  must(trace.append({.id = 3, .bytes = 50, .tag = "small"}));
  must(trace.append({.op = TraceOp::kFree, .id = 2}));
  EXPECT_FALSE(trace.is_live(2));
  must(trace.append({.id = 2, .bytes = 300}));
  EXPECT_TRUE(trace.is_live(2));

  EXPECT_EQ(trace.peak_live_bytes(), 450U);
  EXPECT_EQ(trace.events_to_peak(), 4U);
  const std::vector<Holder> holders = must(trace.holders_after(trace.events_to_peak()));
  ASSERT_EQ(holders.size(), 2U);
  EXPECT_EQ(holders[0].tag.name(), "large");
  EXPECT_EQ(holders[1].bytes, 150U);
  EXPECT_EQ(holders[1].blocks, 2U);
}

TEST(Trace, KeepsDevicesApart) {
  Trace trace;
  must(trace.append({.id = 1, .bytes = 100, .stream = 5, .device = 3}));
  must(trace.append({.id = 1, .bytes = 200, .stream = 6, .device = 1}));
  must(trace.append({.op = TraceOp::kHeld, .bytes = 512, .device = 3}));
  must(trace.append({.op = TraceOp::kHeld, .bytes = 1024, .device = 1}));
  must(trace.append({.op = TraceOp::kFree, .id = 1, .stream = 6, .device = 3}));
  ASSERT_EQ(trace.devices().size(), 2U);
  EXPECT_EQ(trace.devices()[0], 1U);

  const Trace third = must(trace.select_device(3));
  EXPECT_EQ(events_of(third), "alloc 0 100 @0; free 0 100 @1; ");
  EXPECT_EQ(third.original_peak_held_bytes(), 512U);
  EXPECT_TRUE(fails_with(trace.select_device(2), ErrorCode::kNotFound, "device 2"));
}

TEST(Trace, RefusesWhatIsPastItsLimits) {
  Trace trace;
  for (std::uint64_t number = 0; number < kMaxTraceStreams; ++number) {
    must(trace.append({.id = number, .bytes = 1, .stream = number << 32}));
  }
  const std::string long_tag(kMaxTraceTagBytes + 1, 'x');
  EXPECT_TRUE(fails_with(trace.append({.id = 9999, .stream = 1}), kMalformed, "4096 streams"));
  EXPECT_TRUE(fails_with(trace.append({.id = 9999, .tag = long_tag}), kMalformed, "in a tag"));
  EXPECT_TRUE(fails_with(trace.append({.id = 9999, .device = 256}), kMalformed, "256 devices"));
  EXPECT_EQ(trace.events().size(), kMaxTraceStreams);

  Status status;
  for (std::uint64_t id = 10000; status; ++id)
    status = trace.append({.id = id, .bytes = kMaxRequestBytes});
  EXPECT_TRUE(fails_with(status, kMalformed, "live bytes"));
}

TEST(TraceFile, VersionOneMeansWhatItAlwaysMeant) {
  const Trace trace = must(read_trace(kFixture));
  EXPECT_EQ(events_of(trace),
            "alloc 0 1000 @0; alloc 1 3000000 @1; use 1 3000000 @0; alloc 2 512 @0; "
            "free 1 3000000 @2; failed 3 2147483648 @0; free 2 512 @0; ");
  EXPECT_TRUE(trace.warnings().empty());
  EXPECT_EQ(trace.blocks()[1].alignment(), 4096U);
  EXPECT_EQ(trace.tag_name(trace.blocks()[1].tag), "conv, \"3x3\"");
  EXPECT_EQ(trace.tag_name(trace.blocks()[2].tag), "=1+1;\n\xc3\xa9");
  EXPECT_EQ(trace.blocks()[2].device, 1);
  EXPECT_EQ(trace.notes().at("source"), "a fixture: never edit this file");
  EXPECT_EQ(trace.original_peak_held_bytes(), 4194304U);
  ASSERT_EQ(trace.readings().size(), 3U);
  EXPECT_EQ(trace.readings()[2].op, TraceOp::kAvailable);
  EXPECT_EQ(trace.readings()[2].events_before, 5U);
  EXPECT_EQ(text_of(trace), contents_of(kFixture));
}

TEST(TraceFile, RefusesANewerVersionWhateverItsColumns) {
  for (const char* text :
       {"op,id,bytes,stream\nversion,5,0,0\nalloc,0,1,0\n", "op,id,pages\nversion,5\ngrow,0,1\n"}) {
    EXPECT_TRUE(fails_with(parse_trace(text), ErrorCode::kUnsupported,
                           "line 2: the trace has format version 5"));
  }
}

TEST(TraceFile, ReadsTheSameHoweverItWasSaved) {
  const std::string plain = kHeader + kRows;
  const std::u16string wide(plain.begin(), plain.end());
  const std::string saved[] = {
      plain,
      "\xef\xbb\xbf" + plain,
      utf16(u"\ufeff" + wide, false),
      utf16(u"\ufeff" + wide, true),
      utf16(wide, false),
      utf16(wide, true),
      replaced(plain, '\n', "\r\n"),
      replaced(plain, '\n', "\r"),
      replaced(plain, '\n', "\n\n,,,\n  \n"),
      replaced(plain, '\n', ",,\n"),
      replaced(plain, '\n', "\n# it's a \"comment\n"),
      replaced(plain, ',', "\t"),
      replaced(plain, ',', " , "),
      "```csv\n" + plain + "```",
      "sep=;\n" + replaced(plain, ',', ";"),
      plain.substr(0, plain.size() - 1),
      "Run 12, \"final\n,,,\n\nop codes below\n" + plain,
      "Stream,BYTES,Id,Op\n0,1024,7,ALLOC\n3,1234567,9,Alloc\n0,,7,free",
      "\"op\",\"id\",\"bytes\",\"stream\"\n\"alloc\",7,\"1,024\",0\nalloc,9,\"1,234,567\",3\n"s +
          "free,7,1024.0,0\n",
      "op;id;bytes;stream\nalloc;7;1.024;0\nalloc;9;1 234 567;3\nfree;7;1024,00;0\n",
      ",op,id,bytes,stream,why\n0,alloc,0x7F00,1024,0,\"two\nlines\"\n"s +
          "1,alloc,9,1234567,0xdead,5\" disk\n2,free,0x7f00,1024,0",
  };
  for (const std::string& text : saved) {
    SCOPED_TRACE(text);
    const Trace trace = must(parse_trace(text));
    EXPECT_EQ(events_of(trace), kEvents);
    EXPECT_TRUE(trace.warnings().empty());
    EXPECT_EQ(events_of(must(parse_bytewise(text))), kEvents);
  }
}

TEST(TraceFile, ReadsFormattedNumbersExactly) {
  for (const std::string number :
       {"3,000,000", "3.000.000", "3'000'000", "3,000,000.00", "3.000.000,0", "3000000.000",
        "3.000000E+06", "3,00000000e+6", "+3000000", "03000000", "0X2dc6C0"}) {
    EXPECT_EQ(trace_of("alloc,0,\"" + number + "\",0E+00\n").peak_live_bytes(), 3000000U) << number;
  }
}

TEST(TraceTags, PastTheLimitTheyCountAsOneAndNotesStillFit) {
  Trace trace;
  for (std::size_t id = 0; id < kMaxTraceTextBytes / kMaxTraceTagBytes + 2; ++id) {
    std::string tag = std::to_string(id);
    tag.resize(kMaxTraceTagBytes, '.');
    must(trace.append({.id = id, .bytes = 1, .tag = tag}));
  }
  must(trace.append({.op = TraceOp::kNote, .tag = "refusal=fragmentation"}));
  EXPECT_EQ(trace.tag_name(trace.blocks().back().tag), "(others)");
  EXPECT_EQ(trace.blocks().back().tag, trace.blocks().last(2)[0].tag);
  EXPECT_EQ(trace.warnings().size(), 1U);
}

TEST(TraceNotes, OneThatIsReplacedCountsOnce) {
  Trace trace;
  const std::string note = "key=" + std::string(kMaxTraceTagBytes - 4, '.');
  for (std::size_t count = 0; count <= kMaxTraceTextBytes / kMaxTraceTagBytes; ++count)
    must(trace.append({.op = TraceOp::kNote, .tag = note}));
  EXPECT_EQ(trace.notes().size(), 1U);
}

TEST(TraceFile, ReplacesALoneSurrogate) {
  const std::u16string rows = std::u16string(u"op,id,bytes,stream,tag\nalloc,0,1,0,a") +
                              char16_t{0xdc00} + char16_t{0xd800} + u"b\n";
  const Trace trace = must(parse_trace(utf16(rows, true)));
  EXPECT_EQ(trace.tag_name(trace.blocks()[0].tag), "a\ufffd\ufffdb");
}

TEST(TraceFile, DecodesUtf16Tags) {
  const Trace trace = must(parse_bytewise(
      utf16(u"\ufeffop,id,bytes,stream,tag\nalloc,0,1,0,\u00e9\u4e2d\U0001f600", false)));
  EXPECT_EQ(trace.tag_name(1), "\xc3\xa9\xe4\xb8\xad\xf0\x9f\x98\x80");
}

TEST(TraceFile, NamesTheLineAndTheCauseOfAFault) {
  const std::pair<std::string, std::string> rows[] = {
      {"allocate,1,8,0\n", "unknown op 'allocate'"},
      {"a\x1b[2J,1,8,0", "unknown op 'a\\x1b[2J'"},
      {"alloc,1,8\n", "expected 4 cells, but found 3"},
      {"alloc,1,1,024,0\n", "the row has more cells than the header"},
      {"alloc,,8,0\n", "id is empty"},
      {"alloc,1,,0\n", "bytes is empty"},
      {"alloc,1,-8,0\n", "bytes '-8' is negative"},
      {"alloc,1,8.5,0\n", "bytes '8.5' is not a whole number"},
      {"alloc,1,8kb,0", "bytes '8kb' is not a whole number"},
      {"alloc,1,\"12,34\",0\n", "bytes '12,34' is not a whole number"},
      {"alloc,1,\"3,000,00\",0\n", "bytes '3,000,00' is not a whole number"},
      {"alloc,1,1.000,0\n", "bytes '1.000' could be thousands or a fraction"},
      {"alloc,1,1.03E+11,0\n", "bytes '1.03E+11' may have lost digits"},
      {"alloc,1,18446744073709551616,0\n", "bytes '18446744073709551616' is too large"},
      {"alloc,1,18446744073709551615,0\n", "a request for 18446744073709551615 bytes"},
      {"alloc,0,8,0\n", "alloc of id 0, which is already live"},
      {"free,1,8,0", "free of id 1, which was never allocated"},
      {"use,1,8,0\n", "use of id 1, which was never allocated"},
      {"free,0,9,0\n", "free of id 0 says 9 bytes, but it was allocated with 8"},
      {"note,0,0,0\n", "a note's tag must be key=value"},
      {"version,1,0,0\n", "the version row must come straight after the header"},
      {"alloc,1,\"8,0\nfree,0,8,0\n", "a quote is never closed"},
      {"alloc,1,\"" + std::string(70000, '\n'), "a quote is not closed within 65536 bytes"},
      {std::string(70000, 'x'), "the line is longer than the limit"},
      {"alloc,1,8\0\0,0\n"s, "binary data"},
  };
  for (const auto& [row, cause] : rows) {
    const std::string text = kHeader + "alloc,0,8,0\r\n\n" + row;
    EXPECT_TRUE(fails_with(parse_trace(text), kMalformed, "line 4: " + cause)) << cause;
    EXPECT_TRUE(fails_with(parse_bytewise(text), kMalformed, "line 4: " + cause)) << cause;
  }
}

TEST(TraceFile, SaysWhatAFileThatIsNoTraceIs) {
  const std::pair<std::string, std::string> files[] = {
      {"", "line 1: the file is empty"},
      {"\xef\xbb\xbf\n\n", "line 1: the file is empty"},
      {"\nid,lower,upper,size\n0,1,2,3\n", "line 2: not a snugfit trace"},
      {kRows + kHeader + kRows, "line 1: not a snugfit trace"},
      {"id,bytes,stream\n", "line 1: the header has no 'op' column"},
      {"op,id,stream\n", "line 1: the header has no 'bytes' column"},
      {"op,id,bytes,stream,ID\n", "line 1: the header has two 'id' columns"},
      {"op,id,bytes,stream,alignment\nalloc,0,8,0,48\n", "line 2: alignment 48 is not a power"},
      {"op,id,bytes,stream,device\nalloc,0,8,0,4294967296\n", "line 2: device '4294967296' is too"},
      {"\x1f\x8b\x08\x08", "compressed with gzip"},
      {"PK\x03\x04", "workbook"},
  };
  for (const auto& [text, cause] : files) {
    EXPECT_TRUE(fails_with(parse_trace(text), kMalformed, cause)) << cause;
  }
  EXPECT_TRUE(fails_with(TraceReader().feed(replaced(std::string(100, 'x'), 'x', "title\n")),
                         kMalformed, "line 1: not a snugfit trace"));
}

TEST(TraceFile, ACutAtAnyByteKeepsTheWholeRowsAndWarns) {
  const std::string text = text_of(trace_of(kRows));
  const std::size_t first_row = text.find("alloc");
  const std::size_t end_row = text.rfind("end");
  for (std::size_t length = first_row; length < end_row + 3; ++length) {
    for (const std::string& tail : {""s, std::string(100000, '\0')}) {
      const Trace trace = must(parse_trace(text.substr(0, length) + tail));
      const auto whole_rows = std::count(&text[first_row], &text[length], '\n');
      EXPECT_EQ(trace.events().size(), static_cast<std::size_t>(whole_rows));
      EXPECT_TRUE(kEvents.starts_with(events_of(trace)));
      ASSERT_EQ(trace.warnings().size(), 1U);
      EXPECT_TRUE(trace.warnings()[0].starts_with("line " + std::to_string(whole_rows + 3) + ":"));
    }
  }
  EXPECT_TRUE(must(parse_trace(text.substr(0, text.size() - 1))).warnings().empty());
}

TEST(TraceFile, APlainFileThatStopsInMidRowWarnsToo) {
  for (const char* rest : {"al", "alloc,8,10", "alloc,8,1024,"}) {
    const Trace trace = trace_of(kRows + rest);
    EXPECT_EQ(events_of(trace), kEvents);
    EXPECT_EQ(trace.warnings().size(), 1U);
  }
}

TEST(TraceFile, AnyTagComesBackAndStaysText) {
  std::vector<std::string> tags = {"=cmd|'/c calc'!A0",
                                   "-1,=2",
                                   "'=",
                                   "\\x41",
                                   " =1 ",
                                   "a;=1",
                                   "\"=1",
                                   "a\n=1",
                                   "C:\\x\\",
                                   "\xc2\xa0=\xc2\xa0",
                                   std::string(kMaxTraceTagBytes, '\t')};
  for (int byte = 0; byte < 256; ++byte) tags.emplace_back(2, static_cast<char>(byte));
  for (const std::string& tag : tags) {
    Trace trace;
    must(trace.append({.bytes = 8, .tag = tag}));
    const std::string text = text_of(trace);
    EXPECT_EQ(must(parse_trace(text)).tag_name(1), tag);

    EXPECT_EQ(std::count(text.begin(), text.end(), '\n'), 4);
    EXPECT_EQ(text.find_first_of(";\t\r\x1b"), text.npos);
    const std::size_t cell = text.find("alloc,0,8,0,,") + 13;
    EXPECT_EQ("=+-@ "s.find(text[text[cell] == '"' ? cell + 1 : cell]), text.npos) << text;
  }
}

TEST(TraceFile, WritesAndReadsFilesOrSaysWhyNot) {
  const ScratchFolder folder;
  Trace trace;
  for (std::uint64_t id = 0; id < 10000; ++id) must(trace.append({.id = id, .bytes = id}));
  must(write_trace(trace, folder / "a.csv"));
  EXPECT_EQ(events_of(must(read_trace(folder / "a.csv"))), events_of(trace));

  EXPECT_TRUE(fails_with(read_trace(folder / "b.csv"), ErrorCode::kNotFound, "b.csv"));
  EXPECT_TRUE(fails_with(read_trace(folder / ""), ErrorCode::kIoError, "directory"));
  EXPECT_TRUE(fails_with(write_trace(trace, "/dev/full"), ErrorCode::kIoError, "No space"));
}

TEST(TraceFile, AWriteReplacesAFileOnlyOnceItIsWhole) {
  namespace fs = std::filesystem;
  const ScratchFolder folder;
  const Trace old = trace_of("alloc,0,8,0\n");
  must(write_trace(old, folder / "a.csv"));
  const fs::perms mode = fs::perms::owner_all | fs::perms::group_read;
  fs::permissions(folder / "a.csv", mode);
  fs::create_symlink("a.csv", folder / "link.csv");
  Trace trace;
  for (std::uint64_t id = 0; id < 1000; ++id) must(trace.append({.id = id, .bytes = id}));

  EXPECT_TRUE(holds_in_child([&] {
    const rlimit limit{1000, 1000};
    setrlimit(RLIMIT_FSIZE, &limit);
    return bool{fails_with(write_trace(trace, folder / "link.csv"), ErrorCode::kIoError)};
  }));
  EXPECT_EQ(contents_of(folder / "a.csv"), text_of(old));

  must(write_trace(trace, folder / "link.csv"));
  EXPECT_EQ(contents_of(folder / "a.csv"), text_of(trace));
  EXPECT_EQ(fs::status(folder / "a.csv").permissions(), mode);
  EXPECT_EQ(folder.file_count(), 2);
}

}  // namespace
}  // namespace snugfit::test
