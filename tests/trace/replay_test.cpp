#include "snugfit/replay.hpp"

#include <cmath>
#include <tuple>

#include "support/devices.hpp"
#include "trace/scripted_allocator.hpp"
#include "trace/trace_support.hpp"

namespace snugfit::test {
namespace {

constexpr ErrorCode kCorruption = ErrorCode::kCorruption;
constexpr std::size_t kRegionBytes = 2 * kMiB;

/// Its region is four pages: two handles, and then the second and the first again.
class AliasingAllocator final : public ScriptedAllocator {
 public:
  AliasingAllocator(const std::shared_ptr<Device>& device, std::vector<std::size_t> offsets)
      : ScriptedAllocator(device, must(device->reserve(4 * kPage)), std::move(offsets)) {}

  void map() {
    const PhysicalHandle low = must(device_->create_handle(kPage));
    const PhysicalHandle high = must(device_->create_handle(kPage));
    must(device_->map(region_, std::vector{low, high, high, low}));
    mapped_ = true;
    told_.regions = {{page(0), kPage, {}, low.value}, {page(1), kPage, {}, high.value}};
    told_.aliases = {{page(2), kPage, page(1)}, {page(3), kPage, page(0)}};
  }
  Result<Snapshot> snapshot() const noexcept override { return told_; }

 private:
  Result<void*> do_allocate(std::size_t bytes, const AllocationOptions& options) noexcept override {
    if (!mapped_) {
      map();
      told_ = {};  // Only the device tells of these mappings.
    }
    return ScriptedAllocator::do_allocate(bytes, options);
  }
  void* page(std::size_t index) const { return advanced(region_, index * kPage); }

  bool mapped_ = false;
  Snapshot told_;
};

Result<ReplayResult> scripted(const Trace& trace, std::vector<std::size_t> offsets,
                              const ReplayOptions& options = {.verify = true},
                              std::shared_ptr<Device> device = must(SimulatedDevice::create())) {
  void* const region = must(device->allocate(kRegionBytes));
  ScriptedAllocator allocator(device, region, std::move(offsets));
  Result<ReplayResult> result = replay(trace, allocator, options);
  must(device->deallocate(region, kRegionBytes));
  return result;
}

std::shared_ptr<BfcAllocator> pool_on(std::shared_ptr<Device> device) {
  return must(BfcAllocator::create(std::move(device), {.limit = {.bytes = 64 * kMiB}}));
}

const std::string kCrossStreamRows =
    "alloc,0,3000000,0\nalloc,1,5000,1\nuse,0,0,1\nfree,0,0,2\nalloc,2,3000000,1\nalloc,3,0,0\n"
    "free,1,0,0\nalloc,4,5000,2\nfree,3,0,0\nfree,2,0,1\nalloc,5,2500000,0\n";

TEST(Verification, CatchesOverlapFromEitherSide) {
  const Trace trace = trace_of("alloc,0,513,0\nalloc,1,257,0\n");
  EXPECT_TRUE(must(scripted(trace, {0, 768})).completed);
  EXPECT_TRUE(fails_with(scripted(trace, {0, 512}), kCorruption, "event 1: the block of 257"));
  EXPECT_TRUE(fails_with(scripted(trace, {256, 0}), kCorruption, "overlaps"));
  EXPECT_TRUE(fails_with(scripted(trace, {0, 0}), kCorruption, "overlaps"));
}

TEST(Verification, CatchesOverlapThroughASecondAddressHoweverOld) {
  for (const bool mapped_earlier : {false, true}) {
    const auto run = [&](const std::string& rows, std::vector<std::size_t> offsets) {
      AliasingAllocator allocator(must(SimulatedDevice::create()), std::move(offsets));
      if (mapped_earlier) allocator.map();
      return replay(trace_of(rows), allocator, {.verify = true});
    };
    const std::string two = "alloc,0,513,0\nalloc,1,257,0\n";
    const char* const finding = " through a second address";
    EXPECT_TRUE(run(two, {0, 3 * kPage + 768}));
    EXPECT_TRUE(run(two, {0, 2 * kPage}));
    EXPECT_TRUE(run("alloc,0,513,0\nfree,0,0,0\nalloc,1,257,0\n", {0, 3 * kPage}));
    EXPECT_TRUE(fails_with(run(two, {0, 3 * kPage + 512}), kCorruption, finding));
    EXPECT_TRUE(fails_with(run(two, {3 * kPage + 256, 0}), kCorruption, finding));
    EXPECT_TRUE(fails_with(run(two, {0, 3 * kPage - 256}), kCorruption, finding));
    const std::string page_and_a_byte = "alloc,0," + std::to_string(kPage + 1) + ",0\n";
    EXPECT_TRUE(run(page_and_a_byte, {2 * kPage}));
    EXPECT_TRUE(fails_with(run(page_and_a_byte, {kPage}), kCorruption, "overlaps"));
  }
}

TEST(Verification, CatchesReuseThroughASecondAddressAheadOfQueuedWork) {
  const auto run = [](const char* last_stream) {
    AliasingAllocator allocator(must(SimulatedDevice::create()), {0, 3 * kPage});
    return replay(trace_of(std::string("alloc,0,8,0\nfree,0,8,0\nalloc,1,8,") + last_stream),
                  allocator, {.verify = true, .lag = 9});
  };
  EXPECT_TRUE(run("0\n"));
  EXPECT_TRUE(fails_with(run("1\n"), kCorruption, "event 2: unordered"));
}

TEST(Verification, CatchesMisalignment) {
  EXPECT_TRUE(fails_with(scripted(trace_of("alloc,0,8,0\n"), {128}), kCorruption, "to 256"));
  Trace trace;
  must(trace.append({.bytes = 8, .alignment = 512}));
  must(trace.append({.id = 1, .bytes = 8, .alignment = 512}));
  EXPECT_TRUE(fails_with(scripted(trace, {0, 256}), kCorruption, "not aligned to 512"));
}

TEST(Verification, CatchesABlockThatIsNotBacked) {
  EXPECT_TRUE(fails_with(scripted(trace_of("alloc,0,512,0\n"), {kRegionBytes - 256}), kCorruption));
}

TEST(Verification, CatchesReuseAheadOfQueuedWork) {
  const Trace same_stream = trace_of("alloc,0,8,0\nfree,0,8,0\nalloc,1,8,0\n");
  const Trace other_stream = trace_of("alloc,0,8,0\nfree,0,8,0\nalloc,1,8,1\n");
  const Trace after_use = trace_of("alloc,0,8,0\nuse,0,8,1\nfree,0,8,0\nalloc,1,8,0\n");
  const auto run = [](const Trace& trace, std::size_t lag) {
    return scripted(trace, {0, 0}, {.verify = true, .lag = lag});
  };
  EXPECT_TRUE(run(same_stream, 9));
  EXPECT_TRUE(run(other_stream, 0));
  EXPECT_TRUE(fails_with(run(other_stream, 1), kCorruption, "event 2"));
  EXPECT_TRUE(run(after_use, 1)) << "the use is two events old";
  EXPECT_TRUE(fails_with(run(after_use, 2), kCorruption, "event 3"));
}

TEST(Verification, CatchesOverwrittenContents) {
  const Trace trace = trace_of("alloc,0,1000,0\nalloc,1,100,0\n");
  const auto host = must(HostDevice::create());
  EXPECT_TRUE(scripted(trace, {0, 1024}, {.verify_contents = true}, host));
  EXPECT_TRUE(fails_with(scripted(trace, {0, 768}, {.verify_contents = true}, host), kCorruption,
                         "overwritten at offset 768"));
}

TEST(Replay, RefusesWhatItCannotDo) {
  const Trace trace = trace_of("alloc,0,8,0\n");
  const auto invalid = ErrorCode::kInvalidArgument;
  EXPECT_TRUE(fails_with(scripted(trace, {}, {.passes = 0}), invalid, "pass"));
  EXPECT_TRUE(fails_with(simulate(trace, 0, {.replay = {.scale = NAN}}), invalid, "scale"));
  EXPECT_TRUE(
      fails_with(simulate(trace, 0, {.replay = {.scale = 1e300}}), ErrorCode::kSizeOverflow));
  EXPECT_TRUE(fails_with(scripted(trace, {}, {.verify_contents = true}), ErrorCode::kUnsupported));
  EXPECT_TRUE(fails_with(scripted(trace, {}, {.lag = 1}, must(HostDevice::create())),
                         ErrorCode::kUnsupported, "simulated"));
  const Trace two = must(parse_trace("op,id,bytes,stream,device\nalloc,0,8,0,2\nalloc,0,8,0,0\n"));
  EXPECT_TRUE(fails_with(scripted(two, {}), invalid, "devices 0, 2"));
}

TEST(Replay, OrdersStreamsHoweverTheyAreNamed) {
  const Trace trace = trace_of(kCrossStreamRows);
  for (const auto streams : {ReplayStreams::kObjects, ReplayStreams::kBareHandles}) {
    const auto simulated = pool_on(must(SimulatedDevice::create()));
    const auto host = pool_on(must(HostDevice::create()));
    const ReplayResult late =
        must(replay(trace, *simulated, {.verify = true, .streams = streams, .lag = 50}));
    const ReplayResult real = must(replay(trace, *host, {true, true, streams}));
    for (const ReplayResult& result : {late, real}) {
      EXPECT_TRUE(result.completed);
      EXPECT_EQ(result.events, 11U);
      EXPECT_EQ(result.peak_live_bytes, trace.peak_live_bytes());
    }
    EXPECT_EQ(simulated->stats().live_blocks + host->stats().live_blocks, 0U);
  }
}

TEST(Replay, CountsEachPassAndMatchesTheDevice) {
  const auto device = must(SimulatedDevice::create());
  const auto pool = pool_on(device);
  const std::uint64_t before = device->calls(Calls::kMemory);
  const ReplayResult result = must(replay(trace_of("alloc,0,9000000,0\n"), *pool, {.passes = 3}));
  EXPECT_EQ(result.events, 3U);
  EXPECT_EQ(result.driver_calls, device->calls(Calls::kMemory) - before);
  EXPECT_EQ(result.driver_calls_by_pass, (std::vector<std::uint64_t>{result.driver_calls, 0, 0}));
  EXPECT_EQ(result.peak_held_bytes, device->usage().peak_physical_bytes);
}

TEST(Replay, ReportsTheRequestThatDidNotFit) {
  const Trace trace = must(parse_trace(
      "op,id,bytes,stream,tag\nalloc,0,40000000,0,weights\nalloc,1,40000000,0,\nfree,0,0,0,\n"));
  const auto pool = pool_on(must(SimulatedDevice::create()));
  const ReplayResult result = must(replay(trace, *pool, {.passes = 2}));
  EXPECT_FALSE(result.completed);
  EXPECT_EQ(result.failed_event, 1U);
  EXPECT_EQ(result.events, 1U);
  EXPECT_EQ(result.error.value().report()->holders.at(0).tag.name(), "weights");
  EXPECT_EQ(pool->stats().live_blocks, 0U);
  EXPECT_EQ(must(replay(trace, *pool, {.scale = 0.5})).peak_live_bytes, 40000000U);
  EXPECT_TRUE(must(replay(trace, *pool, {.max_events = 1})).completed);
}

TEST(Replay, MakesOriginallyFailedRequestsOnlyIfAsked) {
  const Trace trace = trace_of("alloc,0,100,0\nfailed,,9000000,0\nalloc,1,200,0\n");
  const Simulation with_failed{.replay = {.verify = true, .include_failed = true}};
  EXPECT_EQ(must(simulate(trace, 4 * kMiB)).events, 2U);
  EXPECT_FALSE(must(simulate(trace, 4 * kMiB, with_failed)).completed);
  EXPECT_EQ(must(simulate(trace, 0, with_failed)).peak_live_bytes, 9000100U);
}

TEST(Replay, SamplesEveryEvent) {
  const auto pool = pool_on(must(SimulatedDevice::create()));
  std::vector<ReplaySample> samples;
  ReplayOptions options;
  options.on_event = [&](const ReplaySample& sample) {
    EXPECT_EQ(sample.held_bytes, pool->stats().held_bytes);
    EXPECT_EQ(sample.live_bytes, pool->stats().live_bytes);
    samples.push_back(sample);
  };
  must(replay(trace_of(kCrossStreamRows), *pool, options));
  ASSERT_EQ(samples.size(), 11U);
  EXPECT_NE(samples[0].address, nullptr);
  EXPECT_EQ(samples[3].address, samples[0].address);
  EXPECT_EQ(samples[3].bytes, 3000000U);
}

TEST(Replay, SamplesWhereABlockInAViewHasItsBytes) {
  const std::string page = std::to_string(kPage);
  const Trace trace = trace_of("alloc,0,8,0\nalloc,1," + page + ",0\nuse,1,0,1\nfree,1,0,0\n");
  for (const bool mapped_earlier : {false, true}) {
    AliasingAllocator allocator(must(SimulatedDevice::create()), {0, 2 * kPage + 256});
    if (mapped_earlier) allocator.map();
    std::vector<std::tuple<std::size_t, void*, std::size_t>> pieces;
    void* region = nullptr;
    const auto note = [&](const ReplaySample& sample) {
      if (sample.event == 0) region = sample.address;
      for (const ReplayPiece& piece : sample.pieces) {
        pieces.emplace_back(sample.event, piece.home, piece.bytes);
      }
    };
    must(replay(trace, allocator, {.on_event = note}));
    const decltype(pieces) expected{{1, advanced(region, kPage + 256), kPage - 256},
                                    {1, region, 256}};
    EXPECT_EQ(pieces, expected);
  }
}

TEST(Replay, StopsWhenProgressSaysSo) {
  const Trace trace = trace_of("alloc,0,8,0\nalloc,1,8,0\nfree,0,8,0\n");
  Simulation simulation{.replay = {.passes = 1000}};
  simulation.replay.progress = [](std::uint64_t done, std::uint64_t total) {
    EXPECT_EQ(total, 3000U);
    return done < 2000;
  };
  const ReplayResult result = must(simulate(trace, 0, simulation));
  EXPECT_TRUE(result.cancelled);
  EXPECT_FALSE(result.completed);
  EXPECT_EQ(result.events, 2048U);
  EXPECT_TRUE(fails_with(find_capacity(trace, simulation), ErrorCode::kFailedPrecondition));
}

TEST(FindCapacity, FindsTheEdgeBetweenFailingAndCompleting) {
  // The hole that the free leaves is too small for the last block.
  const Trace trace =
      trace_of("alloc,0,104857600,0\nalloc,1,104857600,0\nfree,0,0,0\nalloc,2,157286400,0\n");
  const Simulation one_region{.pool = {.mode = PoolMode::kRegions, .preallocate = true}};
  EXPECT_EQ(must(find_capacity(trace)), 250 * kMiB);
  const std::size_t capacity = must(find_capacity(trace, one_region));
  EXPECT_NEAR(capacity, 350 * kMiB, 350.0 * kMiB / 2000);
  EXPECT_TRUE(must(simulate(trace, capacity, one_region)).completed);
}

TEST(FindCapacity, HandlesTheSmallestTraces) {
  EXPECT_EQ(must(find_capacity(Trace())), 0U);
  EXPECT_EQ(must(find_capacity(trace_of("alloc,0,1,0\n"))), 2 * kMiB);
  EXPECT_EQ(must(find_capacity(trace_of("alloc,0,1,0\n"), {.page_bytes = 4096})), 4096U);
}

}  // namespace
}  // namespace snugfit::test
