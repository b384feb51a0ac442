#include <array>
#include <thread>

#include "runtime/adapter_fixture.hpp"

namespace snugfit::test {
namespace {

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
      const auto requester = must(make_allocator(must(parse_config(asks, config)), device)).top;
      void* const block = must(holder->allocate(200 * kMiB, {.stream = stream}));
      const Ticket work = must(device->queue_work(stream.native(), {block, 200 * kMiB}));
      must(holder->deallocate(block, stream));
      EXPECT_FALSE(requester->allocate(100 * kMiB, {.allow_host_wait = false}));
      EXPECT_FALSE(device->finished(work));
      EXPECT_TRUE(requester->allocate(100 * kMiB));
    }
  }
}

TEST(Budget, ThatIsNoWholeNumberOfPagesIsNamedAsTheCause) {
  const auto pool = must(make_allocator(must(parse_config("device=simulated,limit=3MiB")))).top;
  EXPECT_TRUE(
      fails_with(pool->allocate(2500000), ErrorCode::kOutOfMemory, "raise the limit to 4 MiB"));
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

TEST_F(AdapterTest, PassesTheOptionsOn) {
  const Group group = must(static_cast<BfcAllocator&>(*pool).create_group());
  MultiDeviceAdapter multi = must(MultiDeviceAdapter::create({adapter}));
  for (DeviceMemoryAllocator* const source :
       std::array<DeviceMemoryAllocator*, 2>{&adapter, &multi}) {
    const auto buffer = must(
        source->allocate_array<float>(0, 5, {.alignment = kMiB, .tag = Tag("kv"), .group = group}));
    const auto next = must(source->allocate(0, 5, {.alignment = kMiB, .group = group}));
    const BlockInfo block = must(pool->block_info(buffer.data()));
    EXPECT_EQ(block.requested_bytes, 20U);
    EXPECT_EQ(block.tag.name(), "kv");
    EXPECT_EQ(block.group, group);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(next.data()) % kMiB, 0U);
    EXPECT_TRUE(fails_with(source->allocate(0, 8, {.alignment = 3}), ErrorCode::kBadAlignment));
    EXPECT_TRUE(fails_with(source->allocate(1, 8, {.optional = true}), ErrorCode::kNotFound));
    EXPECT_TRUE(
        fails_with(source->allocate(0, -1, {.optional = true}), ErrorCode::kInvalidArgument));
    EXPECT_EQ(source->available_bytes(0), pool->available_bytes());
    EXPECT_EQ(source->available_bytes(1), 0U);
  }
}

TEST_F(AdapterTest, ARequestMayForbidWaiting) {
  work_on(must(adapter.allocate(0, 200 * kMiB)).memory(), *stream);
  EXPECT_TRUE(
      fails_with(adapter.allocate(0, 200 * kMiB, {.allow_host_wait = false, .synchronous = true}),
                 ErrorCode::kOutOfMemory));
  EXPECT_EQ(device.calls(Calls::kHostWaits), 0U);
  must(adapter.allocate(0, 200 * kMiB, {.synchronous = true}));
}

TEST_F(AdapterTest, ABufferOnAnotherStreamIsReadyForItAndFreedAfterItsWork) {
  for (const bool bare : {false, true}) {
    for (const bool dies_first : {false, true}) {
      if (bare && dies_first) continue;
      std::optional<Stream> other = must(Stream::create(pool->device()));
      const StreamRef named = bare ? StreamRef::bare(other->native()) : StreamRef(*other);
      work_on(must(adapter.allocate(0, 200 * kMiB)).memory(), *stream);
      OwningDeviceMemory made = must(adapter.allocate(0, 200 * kMiB, {.stream = named}));
      OwningDeviceMemory buffer = std::move(made);
      work_on(buffer.memory(), *other);
      if (dies_first) other.reset();
      must(buffer.free());
      work_on(must(adapter.allocate(0, 200 * kMiB)).memory(), *stream);
    }
  }
}

TEST_F(AdapterTest, AnotherStreamServesOnceTheBoundOneHasDied) {
  const Stream other = must(Stream::create(pool->device()));
  const StreamRef dead = *stream;
  stream.reset();
  EXPECT_TRUE(fails_with(adapter.allocate(0, 8, {.stream = dead}), ErrorCode::kFailedPrecondition));
  EXPECT_TRUE(adapter.allocate(0, 8, {.stream = other}));
}

TEST_F(AdapterTest, AClassWithoutOptionsServesPlainRequestsAndRefusesTheRest) {
  SourceWithoutOptions source(adapter);
  must(source.allocate(0, 8, {}, {}));
  must(source.allocate_array<int>(0, 8, true, MemoryType::kDevice));
  must(source.allocate(0, 8, {.alignment = 8, .retry_on_failure = true}));
  const std::pair<const char*, AllocationOptions> unheard[] = {
      {"'alignment'", {.alignment = kMiB}},     {"'alignment'", {.alignment = 3}},
      {"'stream'", {.stream = *stream}},        {"'tag'", {.tag = Tag("kv")}},
      {"'group'", {.group = Group{1}}},         {"'allow_host_wait'", {.allow_host_wait = false}},
      {"'shareable'", {.shareable = true}},     {"'address'", {.address = &source}},
      {"'synchronous'", {.synchronous = true}}, {"'optional'", {.optional = true}},
      {"'max_bytes'", {.max_bytes = kMiB}}};
  for (const auto& [name, options] : unheard) {
    EXPECT_TRUE(fails_with(source.allocate(0, 8, options), ErrorCode::kUnsupported, name));
  }
  EXPECT_EQ(source.retries, (std::vector{false, true, true}));
  EXPECT_FALSE(source.available_bytes(0));
}

TEST_F(AdapterTest, CopiesServeAndAMovedFromAdapterRefuses) {
  AllocatorAdapter copy(nullptr);
  copy = adapter;
  AllocatorAdapter moved = std::move(adapter);
  EXPECT_TRUE(copy.allocate(0, 8) && moved.allocate(0, 8));
  // NOLINTNEXTLINE(bugprone-use-after-move)
  EXPECT_TRUE(fails_with(adapter.allocate(0, 8), ErrorCode::kInvalidArgument));
}

TEST(OwningBuffers, OutliveAllThatMadeThemAndDieOnOtherThreads) {
  for (int round = 0; round < 20; ++round) {
    std::weak_ptr<Allocator> watched;
    std::vector<std::thread> threads;
    const Gate all_else_is_dead;
    {
      const auto pool = pool_on("host");
      watched = pool;
      const Stream bound = must(Stream::create(pool->device()));
      const Stream other = must(Stream::create(pool->device()));
      AllocatorAdapter adapter(pool, bound);
      for (int thread = 0; thread < 3; ++thread) {
        std::vector<OwningDeviceMemory> buffers;
        buffers.push_back(must(adapter.allocate(0, 8)));
        buffers.push_back(must(adapter.allocate(0, 8, {.stream = other})));
        buffers.emplace_back(pool,
                             DeviceMemory<>(static_cast<std::byte*>(must(pool->allocate(8))), 8));
        threads.emplace_back([&, adapter, buffers = std::move(buffers)]() mutable {
          // This races with the death of the streams.
          buffers.erase(buffers.begin());
          all_else_is_dead.wait();
          EXPECT_TRUE(buffers.front().allocator()->block_info(buffers.front().data()));
        });
      }
    }
    EXPECT_FALSE(watched.expired());
    all_else_is_dead.open();
    for (std::thread& thread : threads) thread.join();
    EXPECT_TRUE(watched.expired());
  }
}

TEST(OwningBuffers, TheLastOneOfAnAdapterEndsItsAllocator) {
  auto pool = pool_on("host");
  const std::weak_ptr<Allocator> watched = pool;
  OwningDeviceMemory buffer = must(AllocatorAdapter(std::move(pool)).allocate(0, 8));
  *buffer.data<char>() = 1;
  EXPECT_EQ(buffer.allocator(), watched.lock());
  must(buffer.free());
  EXPECT_TRUE(watched.expired());
  EXPECT_EQ(buffer.allocator(), nullptr);
}

TEST_F(AdapterTest, ABufferGrowsFromNothingAndShrinksInStreamOrder) {
  OwningDeviceMemory cache = must(adapter.allocate(0, 0, {.max_bytes = kGiB}));
  void* const address = cache.data();
  EXPECT_TRUE(address != nullptr && cache.empty());
  must(cache.resize(200 * kMiB));
  EXPECT_TRUE(cache.memory() == DeviceMemory<>(static_cast<std::byte*>(address), 200 * kMiB));
  EXPECT_TRUE(fails_with(cache.resize(kGiB + 1), ErrorCode::kPastMaxBytes));
  EXPECT_TRUE(fails_with(cache.resize(300 * kMiB, {.optional = true}), ErrorCode::kOutOfMemory));
  EXPECT_EQ(cache.size_bytes(), 200 * kMiB);
  work_on(cache.memory(), *stream);
  must(cache.resize(0));
  const Stream other = must(Stream::create(pool->device()));
  work_on(must(adapter.allocate(0, 200 * kMiB, {.stream = other})).memory(), other);
  must(cache.resize(200 * kMiB));
  work_on(cache.memory(), *stream);
  stream.reset();
  must(cache.resize(0));
  EXPECT_EQ(pool->stats().live_blocks, 1U);
}

TEST_F(AdapterTest, ABufferWithNoBlockCannotBeResized) {
  OwningDeviceMemory freed = must(adapter.allocate(0, 0, {.max_bytes = kMiB}));
  must(freed.free());
  EXPECT_TRUE(fails_with(freed.resize(8), ErrorCode::kFailedPrecondition, "no block"));
  EXPECT_TRUE(fails_with(must(adapter.allocate(0, 0)).resize(8), ErrorCode::kFailedPrecondition));
}

TEST_F(AdapterTest, AShrinkInAnotherSpaceWaitsForTheUsualStream) {
  for (const StreamRef usual : {StreamRef(*stream), StreamRef::bare(stream->native())}) {
    const auto unified = pool_on("simulated:0:unified");
    MultiDeviceAdapter multi = must(
        MultiDeviceAdapter::create({AllocatorAdapter(pool, usual), AllocatorAdapter(unified)}));
    OwningDeviceMemory buffer =
        must(multi.allocate(0, 200 * kMiB, {.max_bytes = kGiB}, MemoryType::kUnified));
    const Ticket copy = must(device.queue_work(stream->native()));
    must(buffer.resize(0));
    EXPECT_FALSE(device.finished(copy));
    must(multi.allocate(0, 200 * kMiB, false, MemoryType::kUnified));
    EXPECT_TRUE(device.finished(copy));
  }
}

}  // namespace
}  // namespace snugfit::test
