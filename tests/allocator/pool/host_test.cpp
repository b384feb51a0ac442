// The pool on the host device, whose queued work may itself allocate, and whose idle memory the
// rest of the process wants.
#include "allocator/pool/policy/release_pace.hpp"
#include "allocator/pool/pool_fixture.hpp"
#include "snugfit/config.hpp"
#include "support/child_process.hpp"

namespace snugfit::test {
namespace {

/// A kernel on one stream asks for the memory that another freed, and that other waits for it.
class KernelThatAllocates : public testing::Test {
 protected:
  void free_everything_on(const StreamRef& stream) {
    void* const block = must(pool->allocate(8 * kMiB, {.stream = stream}));
    must(host->fill(block, 0, 1, stream.native()));
    must(pool->deallocate(block, stream));
  }

  Status run_kernel(const AllocationOptions& options, const std::function<void()>& meanwhile) {
    const Gate queued;
    Status outcome;
    must(host->enqueue(asking.native(), [&] {
      queued.wait();
      const Result<void*> block = pool->allocate(kMiB, options);
      outcome = block ? pool->deallocate(*block) : block.error();
    }));
    must(freeing.wait_for(asking));
    meanwhile();
    queued.open();
    must(asking.synchronize());
    must(freeing.synchronize());
    return outcome;
  }

  const std::shared_ptr<HostDevice> host = must(HostDevice::create());
  const std::shared_ptr<BfcAllocator> pool = make_pool(host, 8 * kMiB);
  const Stream asking = must(Stream::create(host));
  const Stream freeing = must(Stream::create(host));
};

TEST_F(KernelThatAllocates, WaitsOnlyForTheWorkBeforeTheFree) {
  for (const StreamRef& stream : {StreamRef(freeing), StreamRef::bare(freeing.native())}) {
    free_everything_on(stream);
    EXPECT_TRUE(run_kernel({}, [] {}));
  }
}

TEST_F(KernelThatAllocates, NeedsNoWaitAfterASynchronize) {
  free_everything_on(freeing);
  must(freeing.synchronize());
  EXPECT_TRUE(run_kernel({.allow_host_wait = false}, [] {}));
}

TEST_F(KernelThatAllocates, IsNotMisledByManyLaterWaits) {
  const Stall behind(*host, freeing.native());
  free_everything_on(freeing);
  EXPECT_TRUE(run_kernel({}, [&] {
    for (int index = 0; index < 300; ++index) must(freeing.wait_for(asking));
    behind.resume();
  }));
}

TEST_F(KernelThatAllocates, IsRefusedMemoryThatWasFreedBehindItself) {
  const Status outcome = run_kernel({}, [&] { free_everything_on(freeing); });
  EXPECT_TRUE(fails_with(outcome, ErrorCode::kFailedPrecondition, "one that waits for it"));
}

TEST_F(KernelThatAllocates, ANewOwnerWaitsForNoKernelThatWasQueuedAfterTheFree) {
  free_everything_on(freeing);
  const Stall receive(*host, freeing.native());
  void* const block = must(pool->allocate(8 * kMiB, {.stream = asking}));
  must(asking.synchronize());
  must(pool->deallocate(block, asking));

  // Nor for one on a stream that has nothing to do with the block.
  const StreamRef bare = StreamRef::bare(asking.native());
  must(pool->deallocate(must(pool->allocate(8 * kMiB, {.stream = bare}))));
  EXPECT_TRUE(pool->allocate(8 * kMiB));
}

TEST(QueuedWork, MayDropThePoolsLastReference) {
  const auto host = must(HostDevice::create());
  const Stream stream = must(Stream::create(host));
  auto pool = make_pool(host, 8 * kMiB);
  auto* const block = static_cast<char*>(must(pool->allocate(kMiB, {.stream = stream})));
  const Gate queued;
  must(host->enqueue(stream.native(), [&, last = std::move(pool)]() mutable {
    queued.wait();
    last.reset();
  }));
  bool still_held = false;
  must(host->enqueue(stream.native(), [&] {
    still_held = must(host->free_bytes()) < host->info().total_bytes;
    if (still_held) block[0] = 1;
  }));
  queued.open();
  must(stream.synchronize());
  EXPECT_TRUE(still_held);
  EXPECT_TRUE(eventually([&] { return must(host->free_bytes()) == host->info().total_bytes; }));
}

TEST(IdleHostMemory, GoesBackUnaskedUnlessItIsToBeKept) {
  std::vector<std::shared_ptr<Allocator>> pools;
  for (const std::string options : {"idle_time=off", "preallocate=on", "device=simulated", ""}) {
    pools.push_back(must(make_allocator(must(parse_config("limit=64MiB," + options)))).top);
    must(pools.back()->deallocate(must(pools.back()->allocate(32 * kMiB))));
  }
  EXPECT_TRUE(eventually([&] { return pools.back()->stats().held_bytes == 0; }));
  pools.pop_back();
  for (const auto& keeper : pools) EXPECT_GE(keeper->stats().held_bytes, 32 * kMiB);
}

TEST(IdleHostMemory, StaysLongerInAJobThatComesBackForIt) {
  detail::ReleasePace pace(/*longest_period=*/8);
  const auto ticks_that_spare = [&](std::size_t bytes, std::size_t held) {
    int ticks = 0;
    for (std::size_t spared = 0; (spared = pace.tick(held)) != 0; ++ticks) EXPECT_EQ(spared, bytes);
    return ticks;
  };
  EXPECT_EQ(ticks_that_spare(0, 100), 0);
  for (const int expected : {1, 3, 7, 7}) {
    pace.released(90);
    EXPECT_EQ(ticks_that_spare(10, 100), expected);
  }
  // What it took only once is not spared, and what it stops coming back for is forgotten.
  EXPECT_EQ(ticks_that_spare(10, 5000), 7);
  pace.released(90);
  for (int tick = 0; tick < 200; ++tick) EXPECT_EQ(pace.tick(90), 0U);
  EXPECT_EQ(pace.tick(5000), 0U);
}

TEST(IdleHostMemory, GoesBackInAForkedChildThatOnlyReusesIt) {
#ifndef __SANITIZE_THREAD__  // Under which a child can start no thread.
  constexpr std::size_t kLeft = 0;
#else
  constexpr std::size_t kLeft = 32 * kMiB;
#endif
  const auto pool = make_pool(must(HostDevice::create()), 64 * kMiB);
  const auto cycle = [&] { must(pool->deallocate(must(pool->allocate(32 * kMiB)))); };
  cycle();
  EXPECT_TRUE(holds_in_child([&] {
    cycle();
    return eventually([&] { return pool->stats().held_bytes == kLeft; });
  }));
}

}  // namespace
}  // namespace snugfit::test
