#include "snugfit/bfc_allocator.hpp"
#include "snugfit/host_device.hpp"
#include "snugfit/recording_allocator.hpp"
#include "trace/record/annotations.hpp"
#include "trace/trace_support.hpp"

namespace snugfit::test {
namespace {

const std::string kVersionFour = SNUGFIT_SOURCE_DIR "/tests/trace/version-4.csv";
const std::string kOriginsHeader = "op,id,bytes,stream,tag,call_stack,block_kind,device\n";

/// Innermost first, and then the kind.
std::string origin_of(const Trace& trace, std::uint32_t block) {
  std::string text;
  for (std::uint32_t id = trace.stack(block); id != 0; id = trace.frames()[id - 1].caller)
    text.append(trace.frames()[id - 1].text).append(" < ");
  return text.append(trace.kind(block));
}

TEST(OriginRows, VersionFourMeansWhatItAlwaysMeant) {
  const Trace trace = must(read_trace(kVersionFour));
  EXPECT_EQ(origin_of(trace, 0), "train.py:9 in <module> < parameters");
  EXPECT_EQ(origin_of(trace, 1), "Net.fc1 < train.py:9 in <module> < activations");
  EXPECT_EQ(origin_of(trace, 2), "");
  ASSERT_EQ(trace.readings().size(), 2U);
  EXPECT_EQ(trace.readings()[0].bytes, 7000U);
  EXPECT_EQ(trace.readings()[1].op, TraceOp::kStep);
  EXPECT_EQ(trace.readings()[1].events_before, 3U);
  EXPECT_EQ(text_of(trace), contents_of(kVersionFour));
}

TEST(OriginRows, ALaterKindHoldsFromTheStartAndOnlyForItsDevice) {
  const Trace trace =
      must(parse_trace(kOriginsHeader + "frame,1,,,here,,,\nalloc,5,8,0,,1,other,0\n"
                                        "alloc,5,8,0,,1,other,1\nkind,5,,,,,gradients,1\n"));
  EXPECT_EQ(origin_of(must(trace.select_device(0)), 0), "here < other");
  EXPECT_EQ(origin_of(must(parse_trace(text_of(must(trace.select_device(1))))), 0),
            "here < gradients");
}

TEST(OriginRows, OnesThatNameNothingAreRefused) {
  for (const auto& [rows, why] : {
           std::pair{"alloc,0,8,0,,1,,\n", "line 2: call_stack 1 names no earlier frame"},
           {"frame,1,,,loop,1,,\n", "line 2: call_stack 1 names no earlier frame"},
           {"frame,2,,,late,,,\n", "should be 1, not 2"},
           {"kind,0,,,,,parameters,\n", "never allocated"},
       }) {
    EXPECT_TRUE(fails_with(parse_trace(kOriginsHeader + rows), ErrorCode::kMalformedInput, why));
  }
}

TEST(OriginRows, ARecorderWritesEachFrameOnceAndAnOriginForOneRequest) {
  const ScratchFolder folder;
  const detail::CallSite outer{nullptr, "outer"};
  const detail::CallSite inner{&outer, "=inner"};
  {
    const auto pool = must(BfcAllocator::create(must(HostDevice::create()), {}));
    const auto recorder = must(RecordingAllocator::create(pool, folder / "run.csv"));
    detail::announce_origin({&inner, "other"});
    void* const first = must(recorder->allocate(8));
    must(recorder->allocate(8));
    detail::announce_origin({&outer, "activations"});
    must(recorder->allocate(8));
    EXPECT_TRUE(detail::record_kind(*recorder, first, "parameters"));
    EXPECT_FALSE(detail::record_kind(*recorder, &outer, "parameters"));
  }
  const Trace trace = must(read_trace(folder / "run.csv"));
  EXPECT_EQ(trace.frames().size(), 2U);
  EXPECT_EQ(origin_of(trace, 0), "=inner < outer < parameters");
  EXPECT_EQ(origin_of(trace, 1), "");
  EXPECT_EQ(origin_of(trace, 2), "outer < activations");
}

}  // namespace
}  // namespace snugfit::test
