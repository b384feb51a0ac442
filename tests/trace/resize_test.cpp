// Blocks that change size: in a trace and its file, in the recorder, and in a replay.
#include <functional>
#include <random>
#include <thread>
#include <vector>

#include "snugfit/direct_allocator.hpp"
#include "snugfit/recording_allocator.hpp"
#include "snugfit/replay.hpp"
#include "support/child_process.hpp"
#include "support/devices.hpp"
#include "trace/scripted_allocator.hpp"
#include "trace/trace_support.hpp"

namespace snugfit::test {
namespace {

const std::string kGrowingHeader = "op,id,bytes,stream,max_bytes\n";
const std::string kVersionTwo = SNUGFIT_SOURCE_DIR "/tests/trace/version-2.csv";

Trace growing(const std::string& rows) { return must(parse_trace(kGrowingHeader + rows)); }

std::string mib(std::size_t count) { return std::to_string(count * kMiB); }

TEST(ResizeRows, VersionTwoMeansWhatItAlwaysMeant) {
  const Trace trace = must(read_trace(kVersionTwo));
  EXPECT_EQ(
      events_of(trace),
      "alloc 0 0/67108864 @0; alloc 1 3000000 @1; resize 0 5000000/67108864 @0; "
      "resize 1 4000000 @1; use 0 5000000 @1; resize 0 1000/67108864 @1; "
      "failed_resize 0 60000000/67108864 @0; resize 1 4500000/9000000 @1; free 1 4500000 @1; ");
  EXPECT_EQ(trace.peak_live_bytes(), 9000000U);
  EXPECT_EQ(trace.events_to_peak(), 4U);
  EXPECT_EQ(must(trace.holders_after(4)).at(0).bytes, 5000000U);
  EXPECT_EQ(must(trace.holders_after(99)).at(0).bytes, 1000U);
  EXPECT_EQ(text_of(trace), contents_of(kVersionTwo));
}

TEST(ResizeRows, AreAllThatRaisesTheVersion) {
  const std::string text = text_of(growing("alloc,0,8,0,64\n"));
  EXPECT_NE(text.find("\nversion,1,"), text.npos) << text;
  EXPECT_EQ(must(parse_trace(text)).max_bytes(0), 64U);
}

TEST(ResizeRows, StayWithTheirDevice) {
  const Trace trace = must(parse_trace(
      "op,id,bytes,stream,device,Max Bytes\nalloc,1,10,0,0,\nalloc,1,20,0,1,90\nresize,1,30,0,0,\n"
      "resize,1,40,0,1,\nfree,1,40,0,1,\n"));
  EXPECT_EQ(trace.peak_live_bytes(), 70U);
  EXPECT_EQ(events_of(must(trace.select_device(1))),
            "alloc 0 20/90 @0; resize 0 40/90 @0; free 0 40 @0; ");
}

TEST(ResizeRows, ThatBreakARuleAreNamed) {
  const std::pair<std::string, std::string> rows[] = {
      {"resize,1,8,0,", "resize of id 1, which was never allocated or is already freed"},
      {"failed_resize,2,8,0,", "failed_resize of id 2, which was never allocated"},
      {"resize,0,65,0,", "resize of id 0 asks for 65 bytes, past its max_bytes of 64"},
      {"resize,0,20,0,19", "resize of id 0 asks for 20 bytes, past its max_bytes of 19"},
      {"alloc,1,9,0,8", "alloc of id 1 asks for 9 bytes, past its max_bytes of 8"},
      {"alloc,1,9,0,18446744073709551615", "max_bytes 18446744073709551615 is larger than any"},
      {"alloc,1,9,0,-1", "max_bytes '-1' is negative"},
      {"resize,0,18446744073709551615,0,", "a request for 18446744073709551615 bytes"},
      {"resize,0,,0,", "bytes is empty"},
      {"resize,,8,0,", "id is empty"},
      {"free,0,8,0,", "free of id 0 says 8 bytes, but it was resized to 16"},
  };
  const std::string start =
      kGrowingHeader + "alloc,0,8,0,64\nresize,0,16,0,\nalloc,1,8,0,\nfree,1,8,0,\n";
  for (const auto& [row, cause] : rows) {
    EXPECT_TRUE(fails_with(parse_trace(start + row + "\n"), ErrorCode::kMalformedInput,
                           "line 6: " + cause));
  }
}

class ResizeRecorder : public testing::Test {
 protected:
  std::shared_ptr<RecordingAllocator> record(const std::string& name = "run.csv") {
    return must(RecordingAllocator::create(pool_, folder_ / name));
  }
  Trace recorded(const std::string& name = "run.csv") { return must(read_trace(folder_ / name)); }

  ScratchFolder folder_;
  std::shared_ptr<Device> device_ = must(HostDevice::create());
  std::shared_ptr<Allocator> pool_ =
      must(BfcAllocator::create(device_, {.limit = {.bytes = 32 * kMiB}}));
};

TEST_F(ResizeRecorder, WritesEachSizeAndWhatRanOutOfMemory) {
  const Stream stream = must(Stream::create(device_));
  const auto recorder = record();
  void* const cache = must(recorder->allocate(0, {.max_bytes = 1000000000}));
  must(recorder->resize(cache, 5000000, {.stream = stream}));
  must(recorder->resize(cache, 100));
  EXPECT_TRUE(fails_with(recorder->resize(cache, kGiB), ErrorCode::kPastMaxBytes));
  EXPECT_TRUE(
      fails_with(recorder->resize(cache, 90000000, {.optional = true}), ErrorCode::kOutOfMemory));
  EXPECT_TRUE(fails_with(recorder->allocate(kGiB, {.optional = true}), ErrorCode::kOutOfMemory));
  EXPECT_TRUE(fails_with(recorder->resize(cache, 80000000), ErrorCode::kOutOfMemory));
  const Trace trace = recorded();
  EXPECT_EQ(events_of(trace),
            "alloc 0 0/1000000000 @0; resize 0 5000000/1000000000 @1; resize 0 100/1000000000 @0; "
            "failed_resize 0 80000000/1000000000 @0; ");
  EXPECT_EQ(trace.readings().back().op, TraceOp::kAvailable);
  EXPECT_EQ(trace.original_peak_held_bytes(), pool_->stats().peak_held_bytes);
}

TEST_F(ResizeRecorder, KeepsTheSizeOfABlockWhoseShrinkWasRefused) {
  pool_ = must(BfcAllocator::create(must(SimulatedDevice::create())));
  const auto recorder = record();
  void* const block = must(recorder->allocate(1000));
  EXPECT_FALSE(recorder->resize(block, 0));
  EXPECT_FALSE(recorder->reallocate(block, 10));  // The host cannot address it.
  must(recorder->close());
  EXPECT_EQ(must(recorded().holders_after(99)).at(0).bytes, 1000U);
}

TEST_F(ResizeRecorder, FollowsABlockThatReallocateMoves) {
  const auto recorder = record();
  void* const first = must(recorder->allocate(1000, {.max_bytes = 2000}));
  void* const second = must(recorder->reallocate(first, 9000000));
  ASSERT_NE(second, first);
  must(recorder->resize(second, 8000000));
  must(recorder->deallocate(second));
  must(recorder->close());
  const Trace trace = recorded();
  EXPECT_EQ(trace.blocks().size(), 1U);
  EXPECT_EQ(trace.peak_live_bytes(), 9000000U);
  EXPECT_TRUE(events_of(trace).ends_with("free 0 8000000 @0; "));
  EXPECT_EQ(must(simulate(trace, 0, {.replay = {.verify = true}})).copied_bytes, 1000U);
}

TEST_F(ResizeRecorder, WritesAReallocationOfNullAsAnAllocation) {
  const auto recorder = record();
  must(recorder->deallocate(must(recorder->reallocate(nullptr, 1000))));
  must(recorder->close());
  EXPECT_EQ(events_of(recorded()), "alloc 0 1000 @0; free 0 1000 @0; ");
}

TEST_F(ResizeRecorder, WritesARefusedCopyAsARequestForAllOfIt) {
  pool_ = must(DirectAllocator::create(device_, {.limit = {.bytes = 32 * kMiB}}));
  const auto recorder = record();
  void* const block = must(recorder->allocate(20000000));
  EXPECT_TRUE(fails_with(recorder->reallocate(block, 21000000), ErrorCode::kOutOfMemory));
  EXPECT_EQ(events_of(recorded()), "alloc 0 20000000 @0; failed 1 21000000 @0; ");
}

/// Lets a test act between the end of a call and the moment that the recorder hears of it.
class SlowToReturn final : public ScriptedAllocator {
 public:
  using ScriptedAllocator::ScriptedAllocator;
  std::function<void()> meanwhile;

 private:
  Status do_resize(void*, std::size_t, const ResizeOptions&) noexcept override {
    meanwhile();
    return {};
  }
  Result<void*> do_reallocate(void*, std::size_t bytes, std::size_t) noexcept override {
    Result<void*> moved = allocate(bytes);
    meanwhile();
    return moved;
  }
};

TEST_F(ResizeRecorder, OrdersARequestThatGetsTheBytesJustGivenUp) {
  char region[1024];
  const auto inner =
      std::make_shared<SlowToReturn>(device_, region, std::vector<std::size_t>{0, 512, 0, 768});
  pool_ = inner;
  const auto recorder = record();
  void* other = nullptr;
  inner->meanwhile = [&] { other = must(recorder->allocate(7)); };
  void* const moved = must(recorder->reallocate(must(recorder->allocate(100)), 500));
  must(recorder->deallocate(other));
  must(recorder->resize(moved, 200));
  must(recorder->deallocate(moved));
  must(recorder->close());
  EXPECT_EQ(events_of(recorded()),
            "alloc 0 100 @0; alloc 1 7 @0; resize 0 500 @0; free 1 7 @0; resize 0 200 @0; "
            "alloc 2 7 @0; free 0 200 @0; ");
}

TEST_F(ResizeRecorder, OrdersThreadsThatTakeTurnsWithTheMemory) {
  const auto recorder = record();
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&] {
      void* const cache = must(recorder->allocate(0, {.max_bytes = kGiB}));
      for (int round = 0; round < 100; ++round) {
        // Only one of these fits at a time.
        if (recorder->resize(cache, 17 * kMiB, {.optional = true}))
          must(recorder->resize(cache, 0));
        if (const auto block = recorder->allocate(256)) {
          const Result<void*> moved = recorder->reallocate(*block, 70000);
          must(recorder->deallocate(moved ? *moved : *block));
        }
      }
      must(recorder->deallocate(cache));
    });
  }
  for (std::thread& thread : threads) thread.join();
  must(recorder->close());
  const Trace trace = recorded();
  EXPECT_GE(trace.peak_live_bytes(), 17 * kMiB);
  EXPECT_LT(trace.peak_live_bytes(), 18 * kMiB);
  EXPECT_TRUE(must(trace.holders_after(trace.events().size())).empty());
}

TEST_F(ResizeRecorder, AForkedChildStartsWithTheSizesItInherited) {
  const auto recorder = record("{pid}.csv");
  void* const cache = must(recorder->allocate(0, {.max_bytes = 9000}));
  must(recorder->resize(cache, 700));
  EXPECT_TRUE(holds_in_child([&] {
    must(recorder->resize(cache, 300));
    must(recorder->close());
    return events_of(recorded(std::to_string(getpid()) + ".csv")) ==
           "alloc 0 700/9000 @0; resize 0 300/9000 @0; ";
  }));
}

TEST_F(ResizeRecorder, PassesOnSubscriptionsAndRecordsWhatACacheGivesUp) {
  const auto recorder = record();
  void* const cache =
      must(recorder->allocate(20000000, {.tag = Tag("cache"), .max_bytes = 30000000}));
  EXPECT_EQ(must(recorder->holders()).at(0).tag.name(), "cache");
  EXPECT_EQ(recorder->available_bytes(), pool_->available_bytes());
  int failures = 0;
  const Subscription heard = recorder->on_failure([&](const Error&) { ++failures; });
  {
    const Subscription evicting =
        recorder->on_pressure([&](const Pressure&) { must(recorder->resize(cache, 0)); });
    must(recorder->allocate(21000000));
  }
  EXPECT_FALSE(recorder->allocate(kGiB, {.optional = true}));
  EXPECT_EQ(failures, 1);
  must(recorder->close());
  EXPECT_EQ(events_of(recorded()),
            "alloc 0 20000000/30000000 @0; resize 0 0/30000000 @0; alloc 1 21000000 @0; ");
}

/// Agrees to every resize, whatever lies after the block and whoever still uses it.
class AgreesToResize final : public ScriptedAllocator {
 public:
  using ScriptedAllocator::ScriptedAllocator;

 private:
  Status do_resize(void*, std::size_t, const ResizeOptions&) noexcept override { return {}; }
};

Result<ReplayResult> agreeably(
    const std::string& rows, std::vector<std::size_t> offsets,
    const ReplayOptions& options = {.verify = true},
    const std::shared_ptr<Device>& device = must(SimulatedDevice::create())) {
  void* const region = must(device->allocate(kPage));
  AgreesToResize allocator(device, region, std::move(offsets));
  Result<ReplayResult> result = replay(trace_of(rows), allocator, options);
  must(device->deallocate(region, kPage));
  return result;
}

TEST(ResizeVerification, CatchesGrowthIntoANeighbourOrOutOfMemoryThatIsBacked) {
  const std::string two = "alloc,0,8,0\nalloc,1,8,0\n";
  EXPECT_TRUE(agreeably(two + "resize,0,512,0\n", {0, 512}));
  EXPECT_TRUE(fails_with(agreeably(two + "resize,0,513,0\n", {0, 512}), ErrorCode::kCorruption,
                         "overlaps"));
  EXPECT_TRUE(fails_with(agreeably("alloc,0,8,0\nresize,0,513,0\nalloc,1,8,0\n", {0, 512}),
                         ErrorCode::kCorruption, "overlaps"));
  EXPECT_TRUE(fails_with(agreeably("alloc,0,8,0\nresize,0,257,0\n", {kPage - 256}),
                         ErrorCode::kCorruption, "event 1"));
}

TEST(ResizeVerification, CatchesReuseOfLostBytesAheadOfQueuedWork) {
  const std::string shrunk = "alloc,0,1024,0\nresize,0,512,0\nalloc,1,8,";
  EXPECT_TRUE(agreeably(shrunk + "0\n", {0, 512}, {.verify = true, .lag = 9}));
  EXPECT_TRUE(fails_with(agreeably(shrunk + "1\n", {0, 512}, {.verify = true, .lag = 9}),
                         ErrorCode::kCorruption, "event 2"));
}

TEST(ResizeVerification, CatchesOverwrittenContentsInBytesGainedOrAboutToBeLost) {
  const auto run = [](const std::string& rows) {
    return agreeably(rows, {0, 768}, {.verify_contents = true}, must(HostDevice::create()));
  };
  const std::string start = "alloc,0,8,0\nresize,0,1000,0\n";
  EXPECT_TRUE(run(start + "resize,0,700,0\nalloc,1,8,0\n"));
  for (const char* rest : {"alloc,1,8,0\n", "alloc,1,8,0\nresize,0,700,0\n"}) {
    EXPECT_TRUE(fails_with(run(start + rest), ErrorCode::kCorruption, "overwritten at offset 768"));
  }
}

/// Blocks with and without a max_bytes that grow, shrink, empty and outgrow it, across streams.
Trace restless_trace() {
  std::mt19937 random(7);
  Trace trace;
  std::size_t max_bytes[6] = {};
  for (int row = 0; row < 600; ++row) {
    const std::uint64_t id = random() % 6;
    TraceRow next{.id = id, .stream = random() % 3};
    next.bytes = random() % 8 == 0 ? 0 : random() % (std::size_t{3000} << random() % 12);
    const std::uint32_t choice = random() % 10;
    if (!trace.is_live(id)) {
      next.max_bytes = max_bytes[id] = choice < 5 ? next.bytes + 3 * kMiB : 0;
    } else if (choice < 2) {
      next = {choice == 0 ? TraceOp::kFree : TraceOp::kUse, id, 0, next.stream};
    } else {
      next.op = choice == 2 ? TraceOp::kFailedResize : TraceOp::kResize;
      if (max_bytes[id] != 0 && next.bytes > max_bytes[id]) next.max_bytes = next.bytes;
      if (next.op == TraceOp::kResize && next.max_bytes != 0) max_bytes[id] = next.max_bytes;
    }
    must(trace.append(next));
  }
  return trace;
}

TEST(ResizeReplay, IsSoundOnEveryAllocatorHoweverStreamsAreNamed) {
  const Trace trace = restless_trace();
  const Limit limit{.bytes = 96 * kMiB};
  for (const bool is_host : {false, true}) {
    for (const auto streams : {ReplayStreams::kObjects, ReplayStreams::kBareHandles}) {
      const std::shared_ptr<Device> device =
          is_host ? std::shared_ptr<Device>(must(HostDevice::create()))
                  : must(SimulatedDevice::create());
      const std::shared_ptr<Allocator> allocators[] = {
          must(BfcAllocator::create(device, {.limit = limit})),
          must(BfcAllocator::create(device, {.limit = limit, .mode = PoolMode::kRegions})),
          must(DirectAllocator::create(device, {.limit = limit}))};
      for (const auto& allocator : allocators) {
        SCOPED_TRACE(testing::Message() << is_host << int(streams) << &allocator - allocators);
        ReplayOptions options{true, is_host, streams, is_host ? 0U : 20U, 2};
        options.on_event = [&](const ReplaySample& sample) {
          EXPECT_EQ(sample.live_bytes, allocator->stats().live_bytes);
        };
        const ReplayResult result = must(replay(trace, *allocator, options));
        EXPECT_TRUE(result.completed);
        EXPECT_EQ(result.peak_live_bytes, trace.peak_live_bytes());
        options.scale = 0.37;
        options.include_failed = true;
        EXPECT_EQ(must(replay(trace, *allocator, options)).events, 2 * trace.events().size());
        EXPECT_EQ(allocator->stats().live_blocks, 0U);
        must(allocator->check_invariants());
      }
    }
  }
}

TEST(ResizeReplay, NeedsRoomForACopyOnlyWhereABlockCannotGrowInPlace) {
  const Trace trace = growing("alloc,0," + mib(40) + ",0," + mib(64) + "\nalloc,1," + mib(24) +
                              ",0,\nresize,0," + mib(60) + ",0,\n");
  const Simulation regions{.pool = {.mode = PoolMode::kRegions, .preallocate = true}};
  EXPECT_EQ(must(find_capacity(trace)), 84 * kMiB);
  EXPECT_EQ(must(simulate(trace, 0)).copied_bytes, 0U);
  EXPECT_NEAR(must(find_capacity(trace, regions)), 124 * kMiB, 124.0 * kMiB / 2000);
  EXPECT_EQ(must(simulate(trace, 200 * kMiB, regions)).copied_bytes, 40 * kMiB);
  EXPECT_EQ(must(simulate(trace, 82 * kMiB)).failed_event, 2U);
  EXPECT_EQ(must(simulate(trace, 100 * kMiB, regions)).failed_event, 2U);
}

TEST(ResizeReplay, MakesAnOriginallyFailedResizeOnlyIfAskedAndThenUndoesIt) {
  const Trace trace = growing("alloc,0," + mib(4) + ",0," + mib(64) + "\nfailed_resize,0," +
                              mib(10) + ",0,\nalloc,1," + mib(4) + ",0,\n");
  const Simulation with_failed{.replay = {.verify = true, .include_failed = true}};
  EXPECT_EQ(must(find_capacity(trace)), 8 * kMiB);
  EXPECT_EQ(must(find_capacity(trace, with_failed)), 10 * kMiB);
}

}  // namespace
}  // namespace snugfit::test
