#include "allocator/stack_fixture.hpp"
#include "snugfit/scratch.hpp"

namespace snugfit::test {
namespace {

/// Entries of one size, of which each call of its callback evicts one.
struct Entries {
  Entries(std::shared_ptr<Allocator> from, std::size_t count, const StreamRef& on = {})
      : allocator(std::move(from)), stream(on) {
    while (blocks.size() < count)
      blocks.push_back(must(allocator->allocate(kPage, {.stream = on})));
    subscription = allocator->on_pressure([this](const Pressure& pressure) {
      heard.push_back(pressure);
      requesters.emplace_back(pressure.allocator);
      if (!blocks.empty()) evict();
    });
  }
  void evict() {
    must(allocator->deallocate(blocks.back(), stream));
    blocks.pop_back();
  }

  const std::shared_ptr<Allocator> allocator;
  const StreamRef stream;
  std::vector<void*> blocks;
  std::vector<Pressure> heard;
  std::vector<std::string> requesters;
  Subscription subscription;
};

class Caches : public OnEachStack {
 protected:
  std::shared_ptr<Allocator> open(const std::string& options, const Limit& limit = {}) {
    return open_on(device, options, {.pool = {.limit = limit}}).top;
  }

  std::shared_ptr<SimulatedDevice> device = must(SimulatedDevice::create());
};
SNUGFIT_RUN_ON_EACH_STACK(Caches);

TEST_P(Caches, HearWhoAsksAndTheShortfallForAsLongAsTheyHelp) {
  Entries cache(open("limit=32MiB,name=kv"), 14);
  must(cache.allocator->allocate(10 * kMiB, {.tag = Tag("prefill")}));
  ASSERT_EQ(cache.heard.size(), 3U);
  for (std::size_t call = 0; call < 3; ++call) {
    const Pressure& heard = cache.heard[call];
    EXPECT_EQ(heard.shortfall_bytes, (3 - call) * kPage);
    EXPECT_EQ(heard.least_bytes, heard.shortfall_bytes);
    EXPECT_EQ(heard.freed_bytes, call * kPage);
    EXPECT_EQ(heard.requested_bytes, 10 * kMiB);
    EXPECT_TRUE(heard.is_own && heard.tag == Tag("prefill") && cache.requesters[call] == "kv");
  }
}

TEST_P(Caches, AreLeftAloneWhereTheyCannotHelp) {
  const auto budget = std::make_shared<Budget>(32 * kMiB);
  Entries cache(open("", {.budget = budget}), 4);
  const auto neighbour = open("", {.budget = budget});
  const auto stranger = open("limit=4MiB");
  must(neighbour->allocate(20 * kMiB));
  must(stranger->allocate(4 * kMiB));
  EXPECT_FALSE(stranger->allocate(kMiB)) << "another limit";
  EXPECT_FALSE(cache.allocator->allocate(34 * kMiB)) << "past the limit";
  EXPECT_FALSE(cache.allocator->allocate(14 * kMiB)) << "more than it holds";
  EXPECT_FALSE(neighbour->allocate(14 * kMiB));
  EXPECT_FALSE(cache.allocator->allocate(6 * kMiB, {.optional = true}));
  EXPECT_TRUE(cache.heard.empty());
}

TEST_P(Caches, MakeRoomForANeighbourOnTheBudgetOrTheDevice) {
  device = must(SimulatedDevice::create({.capacity_bytes = 32 * kMiB}));
  const Limit shared{.budget = std::make_shared<Budget>(32 * kMiB)};
  for (const Limit& limit : {shared, Limit{kGiB}}) {
    Entries cache(open("", limit), 16);
    const auto neighbour = open("name=work", limit);
    must(neighbour->allocate(4 * kMiB));
    ASSERT_EQ(cache.heard.size(), 2U);
    EXPECT_TRUE(!cache.heard[0].is_own && cache.requesters[0] == "work");
  }
}

TEST_P(Caches, ComeAfterANeighboursIdleMemoryWhicheverIsOlder) {
  const Limit limit{.budget = std::make_shared<Budget>(32 * kMiB)};
  Entries cache(open("", limit), 8);
  const auto neighbour = open("", limit);
  must(neighbour->deallocate(must(neighbour->allocate(16 * kMiB))));
  must(cache.allocator->allocate(16 * kMiB, {.optional = true}));
  EXPECT_TRUE(cache.heard.empty());
}

TEST_P(Caches, LoseNoMoreForWorkThatIsStillQueued) {
  const Stream stream = must(Stream::create(device));
  for (const bool may_wait : {true, false}) {
    Entries cache(open("limit=32MiB"), 16, stream);
    must(device->queue_work(stream.native()));
    EXPECT_EQ(cache.allocator->allocate(4 * kMiB, {.allow_host_wait = may_wait}).ok(), may_wait);
    EXPECT_FALSE(cache.allocator->allocate(2 * kMiB, {.allow_host_wait = false}).ok() && !may_wait);
    EXPECT_EQ(cache.blocks.size(), may_wait ? 13U : 14U);
    device->complete_all();
  }
}

TEST_P(Caches, AreNotEmptiedDuringACapture) {
  const Stream stream = must(Stream::create(device));
  Entries cache(open("limit=32MiB"), 16, stream);
  must(device->set_capturing(stream.native(), true));
  EXPECT_FALSE(cache.allocator->allocate(4 * kMiB, {.stream = stream}));
  must(device->set_capturing(stream.native(), false));
  EXPECT_GE(cache.blocks.size(), 14U);
}

TEST_P(Caches, AreNotShrunkToNothingWhereThatFreesNothing) {
  const auto allocator = open("limit=16MiB");
  std::size_t bytes = 16 * kMiB;
  void* const block = must(allocator->allocate(bytes));
  const Subscription cache = allocator->on_pressure(
      [&](const Pressure&) { must(allocator->resize(block, bytes -= kMiB)); });
  (void)allocator->allocate(4 * kMiB);
  EXPECT_GE(bytes, 12 * kMiB);
}

TEST_P(Caches, HearThatAnEntryBesideAHoleMayDo) {
  const auto allocator = open("limit=16MiB,preallocate=on");
  void* const hole = must(allocator->allocate(kMiB + kMiB / 2));
  void* const entry = must(allocator->allocate(kMiB + kMiB / 2));
  must(allocator->allocate(13 * kMiB));
  must(allocator->deallocate(hole));
  const Subscription cache = allocator->on_pressure([&](const Pressure& pressure) {
    if (pressure.least_bytes <= kMiB + kMiB / 2) must(allocator->deallocate(entry));
  });
  must(allocator->allocate(3 * kMiB));
}

TEST_P(Caches, CoverWhatTheReserveLeaves) {
  device = must(SimulatedDevice::create({.capacity_bytes = 64 * kMiB}));
  Entries cache(open(""), 4);
  must(cache.allocator->allocate(60 * kMiB));
  EXPECT_EQ(cache.blocks.size(), 2U);
}

TEST_P(Caches, OneThatFreesNothingIsAskedOnceAndTheNextGetsItsTurn) {
  const auto allocator = open("limit=8MiB");
  int calls = 0;
  const Subscription idle = allocator->on_pressure([&](const Pressure&) { ++calls; });
  Entries cache(allocator, 4);
  must(allocator->allocate(4 * kMiB));
  EXPECT_EQ(calls, 1);
}

TEST_P(Caches, OneThatThrowsDoesNotCostTheNextItsTurn) {
  const auto allocator = open("limit=8MiB");
  int calls = 0;
  const Subscription throwing = allocator->on_pressure([&](const Pressure&) {
    ++calls;
    throw std::bad_alloc();
  });
  Entries cache(allocator, 4);
  must(allocator->allocate(4 * kMiB));
  EXPECT_EQ(calls, 1);
}

TEST_P(Caches, OneThatOnlyChurnsOrAllocatesEndsTheRequest) {
  const auto allocator = open("limit=8MiB");
  must(allocator->allocate(4 * kMiB));
  const Subscription busy = allocator->on_pressure([&](const Pressure&) {
    must(allocator->deallocate(must(allocator->allocate(kPage))));
    EXPECT_FALSE(allocator->allocate(6 * kMiB));
  });
  EXPECT_FALSE(allocator->allocate(6 * kMiB));
}

TEST_P(Caches, MayEndTheirOwnSubscription) {
  Entries cache(open("limit=8MiB"), 4);
  int calls = 0;
  cache.subscription = cache.allocator->on_pressure([&](const Pressure&) {
    ++calls;
    cache.evict();
    cache.subscription.cancel();
  });
  EXPECT_FALSE(cache.allocator->allocate(4 * kMiB));
  EXPECT_EQ(calls, 1);
}

TEST_P(Caches, OfTheDeviceAreAskedForTheLimitThatHasMostOfTheBytes) {
  Entries cache(open("limit=16MiB"), 8);
  std::vector<std::size_t> asked;
  cache.subscription = device->on_pressure([&](std::size_t bytes) {
    asked.push_back(bytes);
    cache.evict();
  });
  const auto other = open("limit=4MiB");
  must(other->allocate(4 * kMiB));
  EXPECT_FALSE(other->allocate(kPage));
  must(cache.allocator->allocate(kPage));
  EXPECT_EQ(asked, std::vector{kPage});
}

TEST(CachesOfAPool, AreAskedUntilScatteredEntriesHaveFreedPages) {
  const auto pool =
      must(BfcAllocator::create(must(SimulatedDevice::create()), {.limit = {8 * kPage}}));
  std::vector<void*> entries(256);
  for (void*& entry : entries) entry = must(pool->allocate(kPage / 32));
  std::size_t evicted = 0;
  const Subscription cache = pool->on_pressure([&](const Pressure&) {
    // One from each half in turn, so that the first 62 free no page.
    must(pool->deallocate(entries[evicted % 2 * 128 + evicted / 2]));
    ++evicted;
  });
  must(pool->allocate(kPage));
  EXPECT_EQ(evicted, 63U);
}

TEST(CachesOfAPool, MakeRoomInPlaceWhileAnotherStreamIsCapturing) {
  const auto device = must(SimulatedDevice::create());
  const Stream own = must(Stream::create(device));
  const Stream capturing = must(Stream::create(device));
  Entries cache(must(BfcAllocator::create(device, {.limit = {16 * kPage}})), 16, own);
  must(device->set_capturing(capturing.native(), true));
  EXPECT_TRUE(cache.allocator->allocate(2 * kPage, {.stream = own}));
  must(device->set_capturing(capturing.native(), false));
}

TEST(CachesOfAPool, MayMakeRoomWithoutFreeingABlock) {
  const auto check = [](PoolMode mode, bool sleeps, bool has_live_block, bool is_own) {
    const auto device = must(SimulatedDevice::create());
    const Limit limit{.budget = std::make_shared<Budget>(50 * kMiB)};
    const auto pool = must(BfcAllocator::create(device, {.limit = limit, .mode = mode}));
    const auto requester = is_own ? pool : must(BfcAllocator::create(device, {.limit = limit}));
    const Stream stream = must(Stream::create(device));
    if (has_live_block) must(pool->allocate(kKiB));
    std::vector<Group> groups;
    while (groups.size() < 3) {
      const Group group = groups.emplace_back(must(pool->create_group()));
      if (!sleeps) must(pool->begin_capture(group, stream));
      void* const block = must(pool->allocate(14 * kMiB, {.stream = stream, .group = group}));
      if (sleeps) continue;
      must(pool->deallocate(block, stream));
      must(pool->end_capture(group));
    }
    const Subscription cache = pool->on_pressure([&](const Pressure&) {
      if (groups.empty()) return;
      must(sleeps ? pool->sleep(groups.back(), SleepMode::kDiscardContents)
                  : pool->release_group(groups.back(), stream));
      groups.pop_back();
    });
    EXPECT_TRUE(requester->allocate(28 * kMiB).ok() && groups.size() == 1)
        << (mode == PoolMode::kPages) << sleeps << has_live_block << is_own << ": " << groups.size()
        << " are left";
  };
  for (const bool has_live_block : {false, true}) {
    for (const bool is_own : {false, true}) {
      check(PoolMode::kPages, /*sleeps=*/true, has_live_block, is_own);
      check(PoolMode::kPages, /*sleeps=*/false, has_live_block, is_own);
      check(PoolMode::kRegions, /*sleeps=*/false, has_live_block, is_own);
    }
  }
}

TEST(CachesOfAPool, MayUseTheScratchThatAsks) {
  const auto pool =
      must(BfcAllocator::create(must(SimulatedDevice::create()), {.limit = {4 * kPage}}));
  void* const entry = must(pool->allocate(3 * kPage));
  OwningScratchAllocator scratch(pool, {});
  const Subscription cache = pool->on_pressure([&](const Pressure&) {
    must(scratch.allocate(kPage));
    must(pool->deallocate(entry));
  });
  must(scratch.allocate_required(2 * kPage));
  must(scratch.reset());
  EXPECT_EQ(pool->stats().live_bytes, 0U);
}

TEST(CachesOfAPool, MayShrinkAnotherCacheOrFreeTheOneThatGrows) {
  const auto pool =
      must(BfcAllocator::create(must(SimulatedDevice::create()), {.limit = {8 * kPage}}));
  void* const growing = must(pool->allocate(kPage, {.max_bytes = kGiB}));
  void* const other = must(pool->allocate(7 * kPage, {.max_bytes = kGiB}));
  Subscription cache = pool->on_pressure([&](const Pressure& pressure) {
    EXPECT_EQ(pressure.shortfall_bytes, 2 * kPage);
    must(pool->resize(other, 5 * kPage));
  });
  must(pool->resize(growing, 3 * kPage));
  cache = pool->on_pressure([&](const Pressure&) { (void)pool->deallocate(growing); });
  EXPECT_TRUE(fails_with(pool->resize(growing, 4 * kPage), ErrorCode::kFailedPrecondition));
  must(pool->check_invariants());
}

}  // namespace
}  // namespace snugfit::test
