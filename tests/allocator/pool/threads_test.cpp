#include <atomic>
#include <cstring>
#include <deque>

#include "allocator/pool/pool_fixture.hpp"
#include "support/child_process.hpp"
#include "support/forwarding_device.hpp"
#include "support/random_programs/choices.hpp"

namespace snugfit::test {
namespace {

using namespace std::chrono_literals;

using Threads = PoolTestInBothModes;
SNUGFIT_RUN_IN_BOTH_MODES(Threads);

TEST_P(Threads, WithTheirOwnStreamsNeverFailWhileTheirBlocksFit) {
  // Four blocks of at most 8 MiB are live at once, and each touches five pages at most.
  open(GetParam() == PoolMode::kPages ? 40 * kMiB : kGiB);
  run_threads(4, [&](int thread) {
    const Stream stream = new_stream();
    for (std::size_t round = 0; round < 2000; ++round) {
      const Ticket work = leave_pending(((round * 7 + thread) % 8 + 1) << (round % 3 * 10), stream);
      if (round % 5 == 0) device->complete(work);
      if (round % 400 == 0) must(pool->trim());
      if (round % 500 == 0) must(pool->check_invariants());
    }
  });
  EXPECT_EQ(pool->stats().allocation_count, 8000U);
  EXPECT_EQ(pool->stats().live_bytes, 0U);
}

TEST_P(Threads, MixEveryCallAtTheLimitWithoutUnorderedWork) {
  open({.limit = {128 * kMiB}, .mode = GetParam(), .release = {.idle_time = 1ms}});
  run_threads(4, [&](int thread) {
    SeededChoices choices(static_cast<std::uint64_t>(thread));
    Stream stream = new_stream();
    const Stream side = new_stream();
    const Group group = must(pool->create_group());
    std::deque<void*> blocks;
    for (int round = 0; round < 1500; ++round) {
      const Result<void*> block =
          pool->allocate(1 + choices.below(16 * kMiB >> choices.below(16)),
                         {.stream = stream, .group = choices.one_in(8) ? group : Group{}});
      ASSERT_TRUE(block || fails_with(block, ErrorCode::kOutOfMemory)) << block.error().message();
      if (block) {
        const Ticket work = write(blocks.emplace_back(*block), stream);
        if (choices.one_in(8)) device->complete(work);
      }
      if (block && choices.one_in(8)) {
        must(side.wait_for(stream));
        write(*block, side);
        must(pool->record_use(*block, side));
      }
      for (; blocks.size() > choices.below(32); blocks.pop_front()) give(blocks.front());
      if (choices.one_in(100)) stream = new_stream();
      if (choices.one_in(100)) must(pool->trim({.wait = choices.one_in(2)}));
      if (choices.one_in(100)) must(pool->check_invariants());
      if (choices.one_in(100)) must(pool->snapshot());
      if (GetParam() == PoolMode::kPages && choices.one_in(100)) {
        must(pool->sleep(group));
        for (; !pool->wake(group); blocks.pop_front()) give(blocks.at(0));
      }
    }
    must(pool->release_group(group));
  });
}

TEST_P(Threads, FreeEachOthersBlocksAndNoContentsChange) {
  const auto host =
      make_pool(must(HostDevice::create({.page_bytes = 64 * kKiB})), 64 * kMiB, GetParam());
  std::atomic<std::size_t*> slots[16] = {};
  run_threads(4, [&](int thread) {
    for (std::size_t round = 0; round < 5000; ++round) {
      const std::size_t words = 2 + (round * 7919 + thread) % (round % 8 == 0 ? 100'000 : 100);
      auto* const mine = static_cast<std::size_t*>(must(host->allocate(words * sizeof words)));
      mine[0] = mine[words - 1] = words;
      std::size_t* const theirs = slots[round % 16].exchange(mine);
      if (theirs != nullptr) {
        ASSERT_EQ(theirs[theirs[0] - 1], theirs[0]);
      }
      must(host->deallocate(theirs));
      if (round % 500 == 0) must(host->trim());
    }
  });
  EXPECT_EQ(host->stats().live_blocks, 16U);
  must(host->check_invariants());
}

TEST_P(Threads, ThatRetryMissNoFree) {
  // Only one block fits, and a missed free would outlast the test's time-out.
  open({.limit = {16 * kMiB}, .mode = GetParam(), .retry_time = 24h});
  run_threads(3, [&](int) {
    for (int round = 0; round < 300; ++round) {
      void* const block = take(16 * kMiB, {.retry_on_failure = true});
      std::this_thread::yield();
      give(block);
    }
  });
  EXPECT_EQ(pool->stats().failure_count, 0U);
}

/// Once armed, holds up the next call that gets memory or waits for an event.
class SlowDevice : public ForwardingDevice {
 public:
  using ForwardingDevice::ForwardingDevice;

  Result<PhysicalHandle> create_handle(std::size_t bytes) override {
    dawdle();
    return inner_->create_handle(bytes);
  }
  Status synchronize_event(NativeEvent event) override {
    dawdle();
    return inner_->synchronize_event(event);
  }

  /// Runs `meanwhile` while `slow` is inside the driver, on another thread.
  void overlap(const std::function<void()>& slow, const std::function<void()>& meanwhile) {
    armed_ = true;
    run_threads(2, [&](int thread) {
      if (thread == 0) return slow();
      EXPECT_TRUE(eventually([&] { return !armed_; }));
      meanwhile();
      may_go_on_ = true;
    });
  }

 private:
  Result<void*> do_allocate(std::size_t bytes) override {
    dawdle();
    return inner_->allocate(bytes);
  }
  void dawdle() {
    if (!armed_.exchange(false)) return;
    EXPECT_TRUE(eventually([&] { return may_go_on_.load(); })) << "the other thread was stalled";
  }

  std::atomic<bool> armed_{false};
  std::atomic<bool> may_go_on_{false};
};

TEST_P(Threads, KeepTheirWarmPathDuringASlowDriverCall) {
  const auto slow = std::make_shared<SlowDevice>(device);
  pool = make_pool(slow, 8 * kGiB, GetParam());
  give(take(kKiB));
  slow->overlap([&] { take(kGiB); }, [&] { give(take(kKiB)); });
}

TEST_P(Threads, KeepEveryPathWhileOneWaitsForTheDevice) {
  const auto slow = std::make_shared<SlowDevice>(device);
  pool = make_pool(slow, 64 * kMiB, GetParam());
  const Stream stream = must(Stream::create(slow));
  leave_pending(48 * kMiB, stream);
  slow->overlap([&] { take(48 * kMiB); },
                [&] {
                  give(take(4 * kMiB));
                  must(pool->trim());
                  must(pool->snapshot());
                });
}

TEST_P(Threads, AChildForkedAmidAllocationsUsesTheHostPoolPrivately) {
  const auto host = must(HostDevice::create({.page_bytes = 64 * kKiB}));
  PoolOptions options{.limit = {64 * kMiB}, .mode = GetParam()};
  if (kChildMayStartThreads) options.release.idle_time = 1ms;
  const auto shared = must(BfcAllocator::create(host, options));
  auto* const inherited = static_cast<char*>(must(shared->allocate(kMiB)));
  inherited[0] = 1;
  const Stream stream = must(Stream::create(host));
  const Stall stall(*host, stream.native());
  must(shared->deallocate(must(shared->allocate(kMiB, {.stream = stream})), stream));
  std::atomic<std::size_t> rounds{0};
  const std::jthread busy([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++rounds) {
      must(shared->deallocate(must(shared->allocate((rounds % 64 + 1) << (rounds % 15)))));
      if (rounds % 16 == 0) must(shared->trim());
    }
  });
  ASSERT_TRUE(eventually([&] { return rounds > 100; }));
  for (int child = 0; child < 20; ++child) {
    ASSERT_TRUE(holds_in_child([&] {
      inherited[0] = 2;
      must(shared->deallocate(inherited));
      std::memset(must(shared->allocate(4 * kMiB)), 3, 4 * kMiB);
      must(shared->trim({.wait = true}));
      must(shared->check_invariants());
      return true;
    }));
    ASSERT_EQ(inherited[0], 1);
  }
}

TEST_P(Threads, AChildMayDestroyAPoolWhoseReleaseThreadItDidNotInherit) {
  open({.limit = {kGiB}, .mode = GetParam(), .release = {.idle_time = 1h}});
  give(take(kMiB));
  EXPECT_TRUE(holds_in_child([&] {
    pool.reset();
    return device->usage().physical_bytes == 0;
  }));
}

TEST_P(Threads, AChildNeverCallsADriverThatDoesNotSurviveFork) {
  DeviceInfo info = device->info();
  info.survives_fork = false;
  pool = make_pool(std::make_shared<ForwardingDevice>(device, info), kGiB, GetParam());
  void* const inherited = take(kKiB, {.stream = StreamRef::bare(nullptr)});
  const std::uint64_t calls = device->calls();
  EXPECT_TRUE(holds_in_child([&] {
    (void)pool->deallocate(inherited, StreamRef::bare(nullptr));
    const bool refused = fails_with(pool->allocate(kKiB), ErrorCode::kForked, "fork");
    (void)pool->trim();
    pool.reset();
    return refused && device->calls() == calls;
  }));
}

TEST_P(Threads, ThePeakStaysExactOnceStreamsHaveShardsOfTheirOwn) {
  open(kGiB);
  const Stream streams[] = {new_stream(), new_stream(), new_stream()};
  const auto cycle = [&](const Stream& on, std::size_t bytes) {
    give(take(bytes, {.stream = on}), on);
  };
  // A block's id tells its shard.
  std::atomic<bool> apart = GetParam() == PoolMode::kRegions;
  run_threads(3, [&](int index) {
    for (int round = 0; round < 20'000'000 && !apart; ++round) {
      void* const block = take(256, {.stream = streams[index]});
      if (must(pool->block_info(block)).id >> 56 != 0) apart = true;
      give(block, streams[index]);
    }
  });
  EXPECT_LE(pool->stats().peak_live_bytes, 3 * 256U);
  for (const Stream& on : streams) cycle(on, 900 * kMiB);
  EXPECT_EQ(pool->stats().peak_live_bytes, 900 * kMiB);

  pool->reset_peaks();
  for (const Stream& on : streams) cycle(on, 256);
  void* const first = take(100, {.stream = streams[0]});
  void* const second = take(100, {.stream = streams[1]});
  cycle(streams[2], 100);
  give(first);
  give(second);
  EXPECT_EQ(pool->stats().peak_live_bytes, 300U);
}

}  // namespace
}  // namespace snugfit::test
