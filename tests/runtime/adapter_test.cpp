#include <limits>
#include <map>

#include "snugfit/snugfit.hpp"
#include "support/devices.hpp"

namespace snugfit::test {
namespace {

constexpr std::int64_t kMost = std::numeric_limits<std::int64_t>::max();

std::shared_ptr<Allocator> pool_on(const std::string& device) {
  return must(make_allocator(must(parse_config("limit=256MiB,device=" + device)))).top;
}

TEST(DeviceMemory, ChecksSlicesAndCasts) {
  alignas(8) float values[6] = {};
  const DeviceMemory<float> all(values, 6);
  EXPECT_TRUE(must(all.slice(2, 4)) == DeviceMemory<float>(values + 2, 4));
  EXPECT_TRUE(must(all.slice(6, 0)).empty());
  const std::int64_t outside[][2] = {{2, 5}, {7, 0}, {-1, 1}, {1, -1}, {kMost, kMost}};
  for (const auto& range : outside) {
    EXPECT_TRUE(fails_with(all.slice(range[0], range[1]), ErrorCode::kInvalidArgument, "outside"));
  }
  const DeviceMemory<const float> read_only = all;
  EXPECT_EQ(must(read_only.as<const double>()).size(), 3U);
  EXPECT_TRUE(fails_with(must(all.slice(0, 3)).as<double>(), ErrorCode::kInvalidArgument));
  EXPECT_TRUE(fails_with(must(all.slice(1, 2)).as<double>(), ErrorCode::kBadAlignment));
}

class AdapterTest : public testing::Test {
 protected:
  void TearDown() override {
    EXPECT_EQ(pool->stats().live_blocks, 0U);
    EXPECT_EQ(device.violations(), kNoViolations);
  }
  void work_on(DeviceMemory<> memory, const Stream& on) {
    must(device.queue_work(on.native(), {memory.data(), memory.size()}));
  }

  std::shared_ptr<Allocator> pool = pool_on("simulated");
  SimulatedDevice& device = static_cast<SimulatedDevice&>(*pool->device());
  std::optional<Stream> stream = must(Stream::create(pool->device()));
  AllocatorAdapter adapter{pool, *stream};
};

TEST_F(AdapterTest, BuffersMoveReleaseAndFreeEarly) {
  OwningDeviceMemory first = must(adapter.allocate_array<float>(0, 25));
  EXPECT_EQ(first.size_bytes(), 100U);
  OwningDeviceMemory& same = first;
  first = std::move(same);
  EXPECT_EQ(pool->stats().live_bytes, 100U);
  first = must(adapter.allocate(0, 7));
  EXPECT_EQ(pool->stats().live_bytes, 7U);
  must(first.free());
  must(first.free());
  EXPECT_TRUE(first.empty());

  const DeviceMemory<> released = must(adapter.allocate(0, 9)).release();
  EXPECT_EQ(pool->stats().live_bytes, 9U);
  must(adapter.deallocate(0, released));
  EXPECT_TRUE(fails_with(adapter.deallocate(0, released), ErrorCode::kDoubleFree));
  EXPECT_EQ(must(adapter.allocate(0, 0)).data(), nullptr);
}

TEST_F(AdapterTest, ABufferFreesOnItsStreamEvenAfterTheStreamHasDied) {
  const Stream other = must(Stream::create(pool->device()));
  AllocatorAdapter bare(pool, StreamRef::bare(other.native()));
  OwningDeviceMemory buffer = must(adapter.allocate(0, 200 * kMiB));
  work_on(buffer.memory(), *stream);
  stream.reset();
  must(buffer.free());
  EXPECT_TRUE(fails_with(adapter.allocate(0, 1), ErrorCode::kFailedPrecondition, "destroyed"));
  work_on(must(bare.allocate(0, 200 * kMiB)).memory(), other);
}

TEST_F(AdapterTest, RefusesBadRequests) {
  EXPECT_TRUE(fails_with(adapter.allocate(3, 8), ErrorCode::kNotFound, "device 3"));
  EXPECT_TRUE(fails_with(adapter.deallocate(3, {}), ErrorCode::kNotFound, "device 3"));
  EXPECT_TRUE(fails_with(adapter.get_stream(-1), ErrorCode::kNotFound, "device -1"));
  EXPECT_TRUE(fails_with(adapter.allocate(0, 8, false, MemoryType::kUnified), ErrorCode::kNotFound,
                         "unified memory"));
  EXPECT_TRUE(fails_with(adapter.allocate(0, 8, false, MemoryType{99}), ErrorCode::kNotFound));
  EXPECT_TRUE(fails_with(adapter.allocate(0, -8), ErrorCode::kInvalidArgument, "-8 bytes"));
  EXPECT_TRUE(
      fails_with(adapter.allocate_array<double>(0, kMost / 4 + 2), ErrorCode::kSizeOverflow));
  EXPECT_TRUE(fails_with(adapter.allocate(0, 300000000), ErrorCode::kOutOfMemory, "300000000"));
  EXPECT_TRUE(fails_with(AllocatorAdapter(pool).get_stream(0), ErrorCode::kNotFound, "no stream"));
  EXPECT_TRUE(fails_with(AllocatorAdapter(nullptr).allocate(0, 8), ErrorCode::kInvalidArgument));
  EXPECT_TRUE(must(adapter.get_stream(0)) == *stream);
}

TEST_F(AdapterTest, RoutesByDeviceAndMemorySpace) {
  const auto pinned = pool_on("simulated:0:pinned");
  const auto second = pool_on("simulated:1:unified");
  MultiDeviceAdapter multi = must(
      MultiDeviceAdapter::create({AllocatorAdapter(pinned), adapter, AllocatorAdapter(second)}));
  EXPECT_EQ(must(multi.allocate(0, 8)).allocator(), pool);
  EXPECT_EQ(must(multi.allocate(1, 8)).allocator(), second);
  const DeviceMemory<> staged =
      must(multi.allocate(0, 8, false, MemoryType::kPinnedHost)).release();
  EXPECT_EQ(pinned->stats().live_bytes, 8U);
  EXPECT_TRUE(fails_with(multi.deallocate(1, staged), ErrorCode::kForeignPointer));
  must(multi.deallocate(0, staged));
  EXPECT_TRUE(fails_with(multi.deallocate(0, staged), ErrorCode::kDoubleFree));
  must(multi.deallocate(0, {}));

  EXPECT_TRUE(must(multi.get_stream(0)) == *stream);
  EXPECT_TRUE(fails_with(multi.get_stream(1), ErrorCode::kNotFound, "no stream"));
  EXPECT_TRUE(fails_with(multi.allocate(2, 8), ErrorCode::kNotFound, "unified memory of device 1"));
  EXPECT_TRUE(fails_with(multi.allocate(1, 8, false, MemoryType::kDevice), ErrorCode::kNotFound));
  EXPECT_TRUE(fails_with(MultiDeviceAdapter::create({adapter, AllocatorAdapter(pool)}),
                         ErrorCode::kInvalidArgument, "two allocators"));
}

TEST_F(AdapterTest, StagingMemoryIsNotReusedUnderTheWorkOfTheDevicesStream) {
  const auto pinned = pool_on("simulated:0:pinned");
  MultiDeviceAdapter multi = must(MultiDeviceAdapter::create({adapter, AllocatorAdapter(pinned)}));
  const auto stage = [&] {
    return must(multi.allocate(0, 200 * kMiB, false, MemoryType::kPinnedHost));
  };
  OwningDeviceMemory staged = stage();
  const Ticket copy = must(device.queue_work(must(multi.get_stream(0)).native()));
  must(staged.free());
  EXPECT_FALSE(device.finished(copy));
  staged = stage();
  EXPECT_TRUE(device.finished(copy));
}

TEST_F(AdapterTest, ScratchLimitsTheSumOfItsBuffers) {
  EXPECT_FALSE(OwningScratchAllocator(adapter, 0).limit_bytes());
  OwningScratchAllocator scratch(adapter, 0, 1000);
  EXPECT_EQ(must(scratch.allocate<float>(150)).size(), 150U);
  EXPECT_EQ(scratch.limit_bytes(), 400U);
  EXPECT_TRUE(fails_with(scratch.allocate(401), ErrorCode::kOutOfMemory, "401 bytes"));
  EXPECT_TRUE(fails_with(scratch.allocate(-1), ErrorCode::kInvalidArgument, "negative"));
  EXPECT_TRUE(fails_with(scratch.allocate<float>(kMost / 2 + 2), ErrorCode::kSizeOverflow));
  must(scratch.allocate(400));
  EXPECT_EQ(pool->stats().live_bytes, 1000U);
}

TEST_F(AdapterTest, OneTimeScratchGivesOneBuffer) {
  OneTimeScratchAllocator scratch(pool, *stream);
  EXPECT_TRUE(fails_with(scratch.allocate(kGiB), ErrorCode::kOutOfMemory));
  must(scratch.allocate(8));
  EXPECT_EQ(scratch.limit_bytes(), 0U);
  EXPECT_TRUE(fails_with(scratch.allocate(8), ErrorCode::kFailedPrecondition, "one-time"));
  EXPECT_EQ(pool->stats().live_bytes, 8U);
}

TEST_F(AdapterTest, ScratchOutlivesItsWorkAndNeverPilesUp) {
  for (int launch = 0; launch < 100; ++launch) {
    OneTimeScratchAllocator scratch(adapter, 0);
    work_on(must(scratch.allocate(64 * kMiB)), *stream);
  }
  EXPECT_LT(pool->stats().peak_held_bytes, 128 * kMiB);
  EXPECT_EQ(device.calls(Calls::kHostWaits), 0U);
  const Stream other = must(Stream::create(pool->device()));
  work_on(must(AllocatorAdapter(pool, other).allocate(0, 256 * kMiB)).memory(), other);
}

TEST(Budget, RefusesTheSameRequestByEveryRoute) {
  const auto device = must(SimulatedDevice::create());
  const Limit limit{.budget = std::make_shared<Budget>(256 * kMiB)};
  const auto pool = must(BfcAllocator::create(device, {.limit = limit}));
  const auto direct = must(DirectAllocator::create(device, {.limit = limit}));
  void* const held = must(pool->allocate(200 * kMiB));
  const std::shared_ptr<Allocator> routes[] = {pool, direct, must(GuardAllocator::create(direct))};
  for (const auto& route : routes) {
    const auto refused = [](const auto& result) {
      return fails_with(result, ErrorCode::kOutOfMemory);
    };
    EXPECT_TRUE(refused(route->allocate(100 * kMiB)));
    EXPECT_TRUE(refused(route->allocate(100 * kMiB, {.shareable = true})));
    EXPECT_TRUE(refused(AllocatorAdapter(route).allocate(0, 100 * kMiB)));
    EXPECT_TRUE(refused(OwningScratchAllocator(route, {}).allocate(100 * kMiB)));
  }
  must(pool->deallocate(held));
  must(direct->allocate(100 * kMiB));
  EXPECT_LE(device->usage().peak_physical_bytes, 256 * kMiB);
}

TEST(Budget, AnotherAllocatorsPendingFreesCauseNoFailureUnlessWaitingIsForbidden) {
  const auto device = must(SimulatedDevice::create());
  const Stream stream = must(Stream::create(device));
  Config config{.pool = {.limit = {.budget = std::make_shared<Budget>(256 * kMiB)}}};
  for (const char* const holds : {"allocator=pool", "allocator=direct"}) {
    for (const char* const asks : {"allocator=pool", "allocator=direct"}) {
      SCOPED_TRACE(std::string(holds) + " holds, " + asks + " asks");
      const auto holder = must(make_allocator(must(parse_config(holds, config)), device)).top;
      const auto asker = must(make_allocator(must(parse_config(asks, config)), device)).top;
      void* const block = must(holder->allocate(200 * kMiB, {.stream = stream}));
      const Ticket work = must(device->queue_work(stream.native(), {block, 200 * kMiB}));
      must(holder->deallocate(block, stream));
      EXPECT_FALSE(asker->allocate(100 * kMiB, {.allow_host_wait = false}));
      EXPECT_FALSE(device->finished(work));
      EXPECT_TRUE(asker->allocate(100 * kMiB));
    }
  }
}

TEST(Budget, ThatIsNoWholeNumberOfPagesIsNamedAsTheCause) {
  const auto pool = must(make_allocator(must(parse_config("device=simulated,limit=3MiB")))).top;
  EXPECT_TRUE(
      fails_with(pool->allocate(2500000), ErrorCode::kOutOfMemory, "raise the limit to 4 MiB"));
}

TEST(MemoryResource, ServesStandardContainers) {
  const auto pool = pool_on("host");
  MemoryResource resource = must(MemoryResource::create(pool));
  {
    std::pmr::vector<int> numbers(1000, 7, &resource);
    std::map<int, int, std::less<>, StdAllocator<std::pair<const int, int>>> squares(resource);
    for (int number = 0; number < 10; ++number) squares[number] = number * number;
    EXPECT_EQ(pool->stats().live_blocks, 11U);
    EXPECT_TRUE(pool->block_info(numbers.data()));
    EXPECT_THROW(numbers.reserve(kGiB), AllocationError);
    EXPECT_EQ(numbers.back() * numbers.back(), squares.at(7));
  }
  void* const empty = resource.allocate(0, 4096);
  EXPECT_TRUE(empty != nullptr && reinterpret_cast<std::uintptr_t>(empty) % 4096 == 0);
  resource.deallocate(empty, 0, 4096);
  EXPECT_EQ(pool->stats().live_blocks, 0U);
  EXPECT_TRUE(resource == must(MemoryResource::create(pool)));
  EXPECT_FALSE(resource == must(MemoryResource::create(pool_on("host"))));
  EXPECT_TRUE(fails_with(MemoryResource::create(pool_on("simulated")), ErrorCode::kUnsupported));
}

TEST_F(AdapterTest, AnotherSpacesFreesWaitForABareUsualStream) {
  const auto pinned_device =
      must(SimulatedDevice::create({.memory_type = MemoryType::kPinnedHost}));
  const auto pinned = must(BfcAllocator::create(pinned_device, {.limit = {kPage}}));
  MultiDeviceAdapter multi = must(MultiDeviceAdapter::create(
      {AllocatorAdapter(pool, StreamRef::bare(stream->native())), AllocatorAdapter(pinned)}));
  for (const bool released : {false, true}) {
    OwningDeviceMemory staging = must(multi.allocate(0, kPage, false, MemoryType::kPinnedHost));
    const Ticket copy = must(device.queue_work(stream->native()));
    must(released ? multi.deallocate(0, staging.release()) : staging.free());
    EXPECT_FALSE(device.finished(copy));
    must(multi.allocate(0, kPage, false, MemoryType::kPinnedHost));
    EXPECT_TRUE(device.finished(copy));
  }
}

}  // namespace
}  // namespace snugfit::test
