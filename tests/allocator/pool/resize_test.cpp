#include "allocator/pool/pool_fixture.hpp"

namespace snugfit::test {
namespace {

class Growable : public PoolTest {
 protected:
  void resize(void* block, std::size_t bytes, const StreamRef& stream = {}) {
    must(pool->resize(block, bytes, {.stream = stream}));
  }
  std::size_t size_of(void* block) const { return must(pool->block_info(block)).requested_bytes; }
  std::uint64_t driver_calls() const { return pool->stats().driver_calls; }
};

TEST_F(Growable, ReservesAddressesAndNoMemory) {
  open(64 * kMiB);
  void* const empty = take(0, {.max_bytes = 64 * kGiB});
  EXPECT_NE(empty, nullptr);
  EXPECT_EQ(held(), 0U);
  EXPECT_EQ(must(pool->block_info(empty)).max_bytes, 64 * kGiB);
  resize(empty, 1);
  EXPECT_EQ(held(), kPage);
  resize(empty, 0);
  must(pool->trim());
  EXPECT_EQ(held(), 0U);
  EXPECT_EQ(pool->stats().live_blocks, 1U);
}

TEST_F(Growable, ManyThatCouldEachFillTheDeviceShareItToTheLastPage) {
  open(24 * kGiB);
  const std::vector<void*> caches = allocate_many(*pool, 1000, 0, {.max_bytes = 24 * kGiB});
  for (std::size_t turn = 0; pool->resize(caches[turn % 1000], (turn / 1000 + 1) * kPage); ++turn) {
  }
  EXPECT_EQ(pool->stats().live_bytes, 24 * kGiB);
  EXPECT_EQ(pool->stats().allocation_count, 1000U);
}

TEST_F(Growable, TakesTheIdleMemoryOfOthersAndGivesItBack) {
  open(32 * kPage);
  const std::vector<void*> blocks = allocate_many(*pool, 32, kPage);
  free_many(*pool, blocks, 2);
  void* const cache = take(kKiB, {.max_bytes = kGiB});
  resize(cache, 16 * kPage);
  resize(cache, kPage);
  write(take(15 * kPage), StreamRef::bare(nullptr));
}

TEST_F(Growable, PagesThatOneLeavesAreUsedBeforeThePoolGrows) {
  open(64 * kGiB);
  void* const first = take(kGiB, {.max_bytes = kGiB});
  resize(first, kPage);
  take(kGiB / 2);
  take(kGiB / 4, {.max_bytes = kGiB});
  EXPECT_EQ(held(), kGiB);
}

TEST_F(Growable, PinsLittleAfterAShrinkOrInALongerOnesSpan) {
  open(79 * kGiB);
  for (const std::size_t kept : {kPage, 333 * kMiB}) {
    void* const shrunk = take(8 * kGiB, {.max_bytes = 8 * kGiB});
    resize(shrunk, kept);
    give(take(kGiB, {.max_bytes = kGiB}));
    void* const next = take(kept, {.max_bytes = kGiB});
    must(pool->trim());
    EXPECT_LE(held(), 2 * (kept + kept / 100));
    free_many(*pool, {shrunk, next});
  }
}

TEST_F(Growable, ASteadyServerMakesNoDriverCall) {
  open(kGiB);
  take(512 * kMiB);
  const auto serve = [&] {
    void* const cache = take(0, {.max_bytes = 256 * kMiB});
    for (std::size_t bytes = 0; bytes <= 64 * kMiB; bytes += 192 * kKiB) resize(cache, bytes);
    resize(cache, 60 * kMiB);
    resize(cache, 63 * kMiB);
    give(cache);
  };
  serve();
  const std::uint64_t calls = driver_calls();
  serve();
  EXPECT_EQ(driver_calls(), calls);
}

TEST_F(Growable, FreedOnesDoNotHoardAddresses) {
  use_device({.address_space_bytes = 200 * kGiB});
  open(kGiB);
  const std::size_t reserved = device->usage().reserved_bytes;
  for (std::size_t index = 1; index <= 500; ++index)
    give(take(1, {.max_bytes = index * 32 * kMiB}));
  must(pool->trim());
  EXPECT_EQ(device->usage().reserved_bytes, reserved);
  const std::vector<void*> all = allocate_many(*pool, 40, 0, {.max_bytes = kGiB});
  for (const bool optional : {false, true}) {
    const Result<void*> refused = pool->allocate(0, {.optional = optional, .max_bytes = kGiB});
    ASSERT_TRUE(refused_for(refused, OutOfMemoryCause::kAddressSpace));
    EXPECT_NE(std::string_view(refused.error().message()).find("lower max_bytes"),
              std::string::npos);
  }
  const Subscription cache = pool->on_pressure([&](const Pressure&) { give(all.front()); });
  take(0, {.max_bytes = kGiB});
}

TEST_F(Growable, TheReleasePolicyGivesBackTheAddressesOfEmptyOnesToo) {
  open({.limit = {kGiB}, .release = {.idle_time = std::chrono::milliseconds(1)}});
  const std::size_t reserved = device->usage().reserved_bytes;
  give(take(0, {.max_bytes = kGiB}));
  EXPECT_TRUE(eventually([&] { return device->usage().reserved_bytes == reserved; }));
}

TEST_F(Growable, ARefusalCountsOnlyTheGrowthAndLeavesTheBlock) {
  open(8 * kPage);
  take(4 * kPage);
  void* const cache = take(3 * kPage + 1000, {.max_bytes = 16 * kPage});
  const Status refused = pool->resize(cache, 5 * kPage);
  ASSERT_TRUE(refused_for(refused, OutOfMemoryCause::kTooMuchLiveData));
  EXPECT_EQ(refused.error().report()->requested_bytes, 2 * kPage - 1000);
  EXPECT_EQ(refused.error().report()->shortfall_bytes, kPage);
  EXPECT_EQ(size_of(cache), 3 * kPage + 1000);
  resize(cache, 4 * kPage);
}

TEST_F(Growable, BadInputGetsItsOwnError) {
  open(64 * kMiB);
  const Group group = must(pool->create_group());
  void* const cache = take(kMiB, {.group = group, .max_bytes = 4 * kMiB});
  EXPECT_TRUE(fails_with(pool->resize(cache, 4 * kMiB + 1), ErrorCode::kPastMaxBytes));
  EXPECT_TRUE(fails_with(pool->resize(cache, SIZE_MAX), ErrorCode::kSizeOverflow));
  EXPECT_TRUE(
      fails_with(pool->resize(static_cast<char*>(cache) + 1, 1), ErrorCode::kInteriorPointer));
  EXPECT_TRUE(fails_with(pool->resize(nullptr, 1), ErrorCode::kForeignPointer));
  must(pool->sleep(group));
  for (const std::size_t bytes : {kKiB, 2 * kMiB})
    EXPECT_TRUE(fails_with(pool->resize(cache, bytes), ErrorCode::kFailedPrecondition));
  must(pool->wake(group));
  EXPECT_EQ(size_of(cache), kMiB);
  resize(cache, 4 * kMiB);
  give(cache);
  EXPECT_TRUE(fails_with(pool->resize(cache, 1), ErrorCode::kDoubleFree));
  EXPECT_TRUE(fails_with(pool->allocate(2, {.max_bytes = 1}), ErrorCode::kPastMaxBytes));
  EXPECT_TRUE(fails_with(pool->allocate(1, {.max_bytes = SIZE_MAX}), ErrorCode::kSizeOverflow));
  EXPECT_TRUE(fails_with(pool->allocate(1, {.shareable = true, .max_bytes = 1}),
                         ErrorCode::kInvalidArgument));
  open(64 * kMiB, PoolMode::kRegions);
  EXPECT_TRUE(fails_with(pool->allocate(1, {.max_bytes = 2}), ErrorCode::kUnsupported));
}

TEST_F(Growable, AnEmptyOneKeepsItsReleasedGroup) {
  open(64 * kMiB);
  const Group group = must(pool->create_group());
  void* const cache = take(0, {.group = group, .max_bytes = kGiB});
  must(pool->release_group(group));
  must(pool->trim());
  resize(cache, 3 * kPage);
  write(cache, StreamRef::bare(nullptr));
}

TEST_F(Growable, IsAlignedWhateverThePage) {
  use_device({.page_bytes = 768 * kKiB});
  open({.limit = {kGiB}, .smallest_handle_bytes = 2 * kMiB});
  for (std::size_t alignment = kKiB; alignment <= 64 * kMiB; alignment *= 4) {
    void* const cache = take(0, {.alignment = alignment, .max_bytes = 9 * kMiB});
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(cache) % alignment, 0U);
    resize(cache, 9 * kMiB);
    write(cache, StreamRef::bare(nullptr));
  }
}

TEST_F(Growable, AShrinkWaitsForNothingAndNobodyGetsItsPagesEarly) {
  open(4 * kPage);
  const Stream stream = new_stream();
  void* const cache = take(4 * kPage, {.stream = stream, .max_bytes = 4 * kPage});
  const Ticket work = write(cache, stream);
  resize(cache, kPage, stream);
  resize(cache, 2 * kPage, stream);
  EXPECT_FALSE(device->finished(work));
  EXPECT_TRUE(refused_for(pool->allocate(2 * kPage, {.allow_host_wait = false}),
                          OutOfMemoryCause::kPendingFrees));
  take(2 * kPage);
  EXPECT_TRUE(device->finished(work));
}

TEST_F(Growable, AnotherStreamIsOrderedAfterTheWorkOnWhatItGains) {
  open(4 * kPage);
  const Stream first = new_stream();
  const Stream second = new_stream();
  // The second pair lies within the block's padding.
  for (const auto& [whole, kept] : {std::pair(2 * kPage, kPage), {1000, 900}}) {
    void* const cache = take(whole, {.stream = first, .max_bytes = whole});
    const Ticket work = write(cache, first);
    resize(cache, kept, first);
    resize(cache, whole, second);
    EXPECT_TRUE(must(device->ordered_before(work, second.native())));
    EXPECT_EQ(pool->stats().host_waits, 0U);
  }
}

TEST_F(Growable, GrowsDuringACaptureAndBetweenReplays) {
  open(16 * kPage);
  const Stream stream = new_stream();
  void* const cache = take(1000, {.stream = stream, .max_bytes = 8 * kPage});
  must(device->set_capturing(stream.native(), true));
  resize(cache, 2 * kPage + 1, stream);
  const std::shared_ptr<void> graph = must(device->hold_graph(stream.native()));
  must(device->set_capturing(stream.native(), false));
  resize(cache, 8 * kPage, stream);
  write(cache, stream);
}

TEST_F(Growable, ANewOneKeepsClearOfASpanThatAGraphKeeps) {
  open(16 * kPage);
  const Stream stream = new_stream();
  void* const old = take(4 * kPage, {.stream = stream, .max_bytes = 4 * kPage});
  const Group graph = must(pool->create_group());
  must(pool->begin_capture(graph, stream));
  resize(old, kPage, stream);
  must(pool->end_capture(graph));
  EXPECT_TRUE(fails_with(pool->resize(old, 2 * kPage), ErrorCode::kNoRoomInPlace));
  give(old, stream);
  resize(take(kPage, {.stream = stream, .max_bytes = 4 * kPage}), 4 * kPage, stream);
}

TEST_F(Growable, ThreadsGrowTheirOwnAtTheLimit) {
  open(64 * kPage);
  run_threads(4, [&](int) {
    const Stream stream = new_stream();
    for (int round = 0; round < 50; ++round) {
      void* const cache = take(0, {.stream = stream, .max_bytes = kGiB});
      void* const other = take(kPage, {.stream = stream});
      for (std::size_t bytes = 0; bytes <= 12 * kPage; bytes += 3 * kPage / 4) {
        resize(cache, bytes, stream);
      }
      write(cache, stream);
      resize(cache, 100, stream);
      for (void* const block : {cache, other}) give(block, stream);
    }
  });
  EXPECT_EQ(pool->stats().failure_count, 0U);
}

using OrdinaryBlocks = PoolTestInBothModes;
SNUGFIT_RUN_IN_BOTH_MODES(OrdinaryBlocks);

TEST_P(OrdinaryBlocks, ResizeWhereTheRoomAfterThemIsFree) {
  open(64 * kMiB);
  char* const block = static_cast<char*>(take(16 * kMiB));
  must(pool->resize(block, 4 * kMiB));
  void* const next = take(4 * kMiB);
  ASSERT_EQ(next, block + 4 * kMiB);
  EXPECT_TRUE(fails_with(pool->resize(block, 4 * kMiB + 1), ErrorCode::kNoRoomInPlace));
  EXPECT_TRUE(fails_with(pool->resize(block, 0), ErrorCode::kInvalidArgument));
  give(next);
  must(pool->resize(block, 16 * kMiB));
  EXPECT_EQ(pool->resize(block, 64 * kMiB).ok(), GetParam() == PoolMode::kPages);
  EXPECT_EQ(pool->stats().peak_live_bytes, pool->stats().live_bytes);
  EXPECT_EQ(pool->stats().failure_count, 0U);
}

}  // namespace
}  // namespace snugfit::test
