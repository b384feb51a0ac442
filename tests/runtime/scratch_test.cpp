#include "runtime/adapter_fixture.hpp"

namespace snugfit::test {
namespace {

using ScratchTest = AdapterTest;

TEST_F(ScratchTest, LimitsTheSumOfItsBuffers) {
  OwningScratchAllocator scratch(adapter, 0, 1000);
  EXPECT_EQ(must(scratch.allocate<float>(150)).size(), 150U);
  EXPECT_EQ(scratch.limit_bytes(), 400U);
  EXPECT_TRUE(fails_with(scratch.allocate(401), ErrorCode::kOutOfMemory, "401 bytes"));
  EXPECT_TRUE(fails_with(scratch.allocate(-1), ErrorCode::kInvalidArgument, "negative"));
  EXPECT_TRUE(fails_with(scratch.allocate<float>(kMost / 2 + 2), ErrorCode::kSizeOverflow));
  must(scratch.allocate(400));
  EXPECT_EQ(pool->stats().live_bytes, 1000U);
}

TEST_F(ScratchTest, OneTimeScratchGivesOneBuffer) {
  OneTimeScratchAllocator scratch(pool, *stream);
  EXPECT_TRUE(fails_with(scratch.allocate(kGiB), ErrorCode::kOutOfMemory));
  must(scratch.allocate(8));
  EXPECT_EQ(scratch.limit_bytes(), 0U);
  EXPECT_TRUE(fails_with(scratch.allocate(8), ErrorCode::kFailedPrecondition, "one-time"));
  EXPECT_EQ(pool->stats().live_bytes, 8U);
}

TEST_F(ScratchTest, OutlivesItsWorkAndNeverPilesUp) {
  for (int launch = 0; launch < 100; ++launch) {
    OneTimeScratchAllocator scratch(adapter, 0);
    work_on(must(scratch.allocate(64 * kMiB)), *stream);
  }
  EXPECT_LT(pool->stats().peak_held_bytes, 128 * kMiB);
  EXPECT_EQ(device.calls(Calls::kHostWaits), 0U);
  const Stream other = must(Stream::create(pool->device()));
  work_on(must(AllocatorAdapter(pool, other).allocate(0, 256 * kMiB)).memory(), other);
}

TEST_F(ScratchTest, TheLimitIsAlsoWhatTheAllocatorCouldGive) {
  const OwningDeviceMemory weights = must(adapter.allocate(0, 200 * kMiB));
  MultiDeviceAdapter multi = must(MultiDeviceAdapter::create({adapter}));
  EXPECT_EQ(OwningScratchAllocator(multi, 0).limit_bytes(), 56 * kMiB);
  EXPECT_EQ(OneTimeScratchAllocator(pool, *stream, kGiB).limit_bytes(), 56 * kMiB);
  EXPECT_EQ(OwningScratchAllocator(adapter, 0, kMiB).limit_bytes(), kMiB);
  OwningScratchAllocator scratch(adapter, 0);
  must(scratch.allocate(scratch.limit_bytes().value()));
  EXPECT_EQ(scratch.limit_bytes(), 0U);
}

TEST_F(ScratchTest, RefusesBadRequests) {
  OwningScratchAllocator scratch(adapter, 0, kMiB);
  EXPECT_TRUE(fails_with(scratch.allocate(8, {.max_bytes = kMiB}), ErrorCode::kInvalidArgument,
                         "max_bytes"));
  EXPECT_TRUE(fails_with(scratch.allocate_required(kMiB + 1), ErrorCode::kOutOfMemory));
  EXPECT_TRUE(fails_with(scratch.allocate_required(-1), ErrorCode::kInvalidArgument));
  EXPECT_TRUE(must(scratch.allocate(0)).empty());
  OwningScratchAllocator of_nothing(nullptr, {});
  OwningScratchAllocator elsewhere(adapter, 3);
  EXPECT_TRUE(fails_with(of_nothing.allocate(8), ErrorCode::kInvalidArgument, "null"));
  EXPECT_TRUE(fails_with(elsewhere.allocate(8), ErrorCode::kNotFound, "device 3"));
  EXPECT_TRUE(of_nothing.limit_bytes() == 0U && elsewhere.limit_bytes() == 0U);
  stream.reset();
  EXPECT_TRUE(fails_with(scratch.allocate(8), ErrorCode::kFailedPrecondition, "destroyed"));
  EXPECT_EQ(scratch.used_bytes(), 0U);
}

TEST_F(ScratchTest, AResetFreesEachBufferAfterTheWorkOfItsStream) {
  const Stream other = must(Stream::create(pool->device()));
  OwningScratchAllocator bound(adapter, 0, 240 * kMiB);
  OwningScratchAllocator direct(pool, *stream, 240 * kMiB);
  for (OwningScratchAllocator* const scratch : {&bound, &direct, &bound, &direct}) {
    work_on(must(scratch->allocate(80 * kMiB)), *stream);
    work_on(must(scratch->allocate(80 * kMiB, {.stream = other})), other);
    const DeviceMemory<> tagged = must(scratch->allocate(80 * kMiB, {.tag = Tag("workspace")}));
    work_on(tagged, *stream);
    EXPECT_EQ(must(pool->block_info(tagged.data())).tag.name(), "workspace");
    must(scratch->reset());
    must(scratch->reset());
    EXPECT_EQ(scratch->used_bytes() + pool->stats().live_bytes, 0U);
    work_on(must(adapter.allocate(0, 256 * kMiB, {.stream = other})).memory(), other);
  }
}

TEST_F(ScratchTest, OneTimeScratchGivesAgainOnceReset) {
  OneTimeScratchAllocator scratch(adapter, 0, 100);
  must(scratch.allocate_required(8));
  EXPECT_TRUE(
      fails_with(scratch.allocate(8, {.tag = Tag("again")}), ErrorCode::kFailedPrecondition));
  EXPECT_TRUE(fails_with(scratch.allocate_required(8), ErrorCode::kFailedPrecondition));
  must(scratch.reset());
  EXPECT_EQ(scratch.limit_bytes(), 100U);
  must(scratch.allocate(100));
}

TEST_F(ScratchTest, AResetReportsAFailedFreeAndFreesTheRest) {
  for (const int failing : {0, 1}) {
    OwningScratchAllocator scratch(adapter, 0);
    const DeviceMemory<> given[] = {must(scratch.allocate(8)), must(scratch.allocate(16)),
                                    must(scratch.allocate(32))};
    must(pool->deallocate(given[failing].data()));
    EXPECT_TRUE(fails_with(scratch.reset(), ErrorCode::kDoubleFree));
    EXPECT_EQ(scratch.used_bytes(), given[failing].size());
    EXPECT_EQ(pool->stats().live_bytes, 0U);
  }
}

TEST_F(ScratchTest, ItsMemoryOutlivesItsSource) {
  auto own = pool_on("host");
  const std::weak_ptr<Allocator> watched = own;
  std::optional<AllocatorAdapter> source(std::in_place, std::move(own));
  OwningScratchAllocator scratch(*source, 0);
  char* const memory = must(scratch.allocate<char>(8)).data();
  source.reset();
  EXPECT_FALSE(watched.expired());
  *memory = 1;
  must(scratch.reset());
  EXPECT_TRUE(watched.expired());
}

TEST_F(ScratchTest, OnlyARequiredRequestEvicts) {
  OwningDeviceMemory cache;
  const Subscription subscription = pool->on_pressure([&](const Pressure&) { cache = {}; });
  OwningScratchAllocator bound(adapter, 0);
  OneTimeScratchAllocator direct(pool, *stream);
  for (OwningScratchAllocator* const scratch :
       std::initializer_list<OwningScratchAllocator*>{&bound, &direct}) {
    cache = must(adapter.allocate(0, 200 * kMiB));
    EXPECT_TRUE(fails_with(scratch->allocate(100 * kMiB), ErrorCode::kOutOfMemory));
    EXPECT_TRUE(
        fails_with(scratch->allocate(100 * kMiB, {.tag = Tag("t")}), ErrorCode::kOutOfMemory));
    EXPECT_FALSE(cache.empty());
    must(scratch->allocate_required(100 * kMiB));
    EXPECT_TRUE(cache.empty());
    must(scratch->reset());
  }
}

TEST_F(ScratchTest, ASourceWithoutOptionsServesRequestsThatSetNone) {
  SourceWithoutOptions source(adapter);
  OwningScratchAllocator scratch(source, 0);
  EXPECT_FALSE(scratch.limit_bytes());
  must(scratch.allocate(8));
  must(scratch.allocate(8, {}));
  must(scratch.allocate_required(8, {.retry_on_failure = true}));
  EXPECT_TRUE(
      fails_with(scratch.allocate(8, {.stream = *stream}), ErrorCode::kUnsupported, "'stream'"));
  EXPECT_EQ(source.retries, (std::vector{false, false, true}));
  EXPECT_EQ(scratch.used_bytes(), 24U);
}

TEST_F(ScratchTest, AUsersClassNeverLosesAnOptionInSilence) {
  struct Fixed final : ScratchAllocator {
    std::optional<std::size_t> limit_bytes() const noexcept override { return sizeof bytes; }
    Result<DeviceMemory<>> do_allocate(std::size_t count) noexcept override {
      return DeviceMemory<>(bytes, count);
    }
    std::byte bytes[8];
  } fixed;
  EXPECT_TRUE(fixed.allocate(8) && fixed.allocate(8, {}) && fixed.allocate_required(8));
  EXPECT_TRUE(fails_with(fixed.allocate(8, {.tag = Tag("t")}), ErrorCode::kUnsupported, "'tag'"));

  struct Recycling final : OwningScratchAllocator {
    using OwningScratchAllocator::OwningScratchAllocator;
    Result<DeviceMemory<>> do_allocate(std::size_t bytes) noexcept override {
      if (last.size() != bytes) last = must(OwningScratchAllocator::do_allocate(bytes));
      return last;
    }
    DeviceMemory<> last;
  } recycling(adapter, 0);
  const DeviceMemory<> first = must(recycling.allocate(8, {.tag = Tag("t")}));
  EXPECT_EQ(must(pool->block_info(first.data())).tag.name(), "t");
  EXPECT_TRUE(must(recycling.allocate_required(8)) == first);
  EXPECT_TRUE(fails_with(recycling.allocate(8, {.tag = Tag("u")}), ErrorCode::kUnsupported));
}

}  // namespace
}  // namespace snugfit::test
