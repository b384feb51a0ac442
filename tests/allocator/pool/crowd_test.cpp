// Many threads on streams of their own, in a pool that has split into shards.
#include <atomic>
#include <barrier>
#include <cstring>
#include <mutex>

#include "allocator/pool/pool_fixture.hpp"
#include "core/status.hpp"
#include "support/random_programs/choices.hpp"

namespace snugfit::test {
namespace {

using namespace std::chrono_literals;

constexpr int kThreads = 8;
constexpr std::size_t kHostPage = 16 * kKiB;
constexpr std::size_t kLargestBlock = 3 * kHostPage;
constexpr std::size_t kMostPinnedByABlock = kLargestBlock + kHostPage;
constexpr std::size_t kMailboxes = 4;

/// The top byte of a block's id is its shard.
bool left_the_first_shard(const Allocator& pool, void* block) {
  return must(pool.block_info(block)).id >> 56 != 0;
}

/// Streams that collide on the warm path until several have moved to other shards.
std::vector<Stream> streams_on_several_shards(Allocator& pool) {
  std::vector<Stream> streams;
  for (int index = 0; index < kThreads; ++index) {
    streams.push_back(must(Stream::create(pool.device())));
  }
  std::atomic<int> moved{0};
  const auto deadline = std::chrono::steady_clock::now() + 120s;
  run_threads(kThreads, [&](int thread) {
    const Stream& stream = streams[static_cast<std::size_t>(thread)];
    for (bool counted = false; moved < 3 && std::chrono::steady_clock::now() < deadline;) {
      void* const block = must(pool.allocate(1, {.stream = stream, .retry_on_failure = true}));
      if (left_the_first_shard(pool, block) && !std::exchange(counted, true)) ++moved;
      must(pool.deallocate(block, stream));
      // Holds the locks for long enough that even threads on one core collide.
      if (thread == 0) must(pool.check_invariants());
    }
  });
  EXPECT_GE(moved, 3);
  return streams;
}

/// Each thread fills blocks on its stream and swaps them for others', which it checks and frees.
/// All of that is queued work, so ThreadSanitizer also judges the order that the pool imposes.
class Crowd : public testing::Test {
 protected:
  void run(std::size_t limit_bytes, bool retry) {
    pool = must(BfcAllocator::create(
        host, {.limit = {limit_bytes}, .release = {.idle_time = 2ms}, .retry_time = 120s}));
    std::vector<Stream> streams = streams_on_several_shards(*pool);
    run_threads(kThreads, [&](int thread) {
      SeededChoices choices(static_cast<std::uint64_t>(thread));
      Stream& stream = streams[static_cast<std::size_t>(thread)];
      // How soon queued work piles up to the limit depends on the machine.
      const auto is_done = [&](int round) {
        return round >= (pool->stats().host_waits > 0 ? 400 : 40'000);
      };
      for (int round = 0; !is_done(round); ++round) {
        ++packed_;
        Parcel parcel = pack(stream, choices, retry);
        swap_with_mailbox(parcel, choices.below(kMailboxes));
        unpack(parcel, stream);
        if (choices.one_in(50)) must(pool->trim({.wait = choices.one_in(2)}));
        if (choices.one_in(50)) must(pool->check_invariants());
        if (choices.one_in(200)) stream = must(Stream::create(host));
        ASSERT_LE(pool->stats().held_bytes, limit_bytes);
      }
    });
    for (const Parcel& parcel : mailboxes_) unpack(parcel, streams[0]);
    streams.clear();

    // Nothing is stranded on a shard, or on a stream or thread that has gone.
    must(pool->deallocate(must(pool->allocate(limit_bytes))));
    must(pool->trim({.wait = true}));
    EXPECT_EQ(must(host->free_bytes()), host->info().total_bytes);
    EXPECT_EQ(intact_, packed_);
    EXPECT_EQ(pool->stats().failure_count, 0U);
    EXPECT_GT(pool->stats().host_waits, 0U) << "the limit was never met";
    must(pool->check_invariants());
  }

  const std::shared_ptr<HostDevice> host = must(HostDevice::create({.page_bytes = kHostPage}));
  std::shared_ptr<BfcAllocator> pool;

 private:
  struct Parcel {
    char* block = nullptr;
    std::size_t bytes = 0;
    char value = 0;
    NativeEvent filled{};
  };

  Parcel pack(const Stream& stream, Choices& choices, bool retry) {
    const std::size_t bytes = 1 + choices.below(kLargestBlock >> choices.below(3));
    void* const block = must(pool->allocate(bytes, {.stream = stream, .retry_on_failure = retry}));
    const auto value = static_cast<char>(choices.below(128));
    const auto delay = choices.one_in(16) ? 500us : 0us;
    must(host->enqueue(stream.native(), [=] {
      std::this_thread::sleep_for(delay);
      std::memset(block, value, bytes);
    }));
    return {static_cast<char*>(block), bytes, value, must(host->record_event(stream.native()))};
  }

  void swap_with_mailbox(Parcel& parcel, std::size_t index) {
    const std::lock_guard lock(mutex_);
    std::swap(parcel, mailboxes_[index]);
  }

  void unpack(const Parcel& parcel, const Stream& stream) {
    if (parcel.block == nullptr) return;
    must(host->wait_event(stream.native(), parcel.filled));
    host->release_event(parcel.filled);
    must(host->enqueue(stream.native(), [this, parcel] {
      const std::string wanted(parcel.bytes, parcel.value);
      if (std::memcmp(parcel.block, wanted.data(), parcel.bytes) == 0) ++intact_;
    }));
    must(pool->deallocate(parcel.block, stream));
  }

  std::mutex mutex_;
  Parcel mailboxes_[kMailboxes];
  std::atomic<int> packed_{0};
  std::atomic<int> intact_{0};
};

TEST_F(Crowd, NeverFailsWhileItsLiveBlocksFit) {
  run((kMailboxes + kThreads) * kMostPinnedByABlock, false);
}

TEST_F(Crowd, TakesTurnsWhenOnlyOneMoreBlockIsSureToFit) {
  run((kMailboxes + 1) * kMostPinnedByABlock, true);
}

using Visitors = PoolTest;

TEST_F(Visitors, ThreadsAndStreamsThatComeAndGoStrandNoMemoryFarBelowTheLimit) {
  open(64 * kGiB);
  streams_on_several_shards(*pool);
  for (int visitor = 0; visitor < 300; ++visitor) {
    run_threads(1, [&](int) {
      const Stream stream = new_stream();
      const StreamRef on = visitor % 3 == 0 ? StreamRef::bare(stream.native()) : stream;
      leave_pending(kKiB, on);
      device->complete(leave_pending(64 * kMiB, on));
    });
  }
  // One visitor's worth on each shard that the first eight streams can have made, and the first.
  EXPECT_LE(held(), (kThreads + 1) * (64 * kMiB + kPage));
  EXPECT_LT(device->usage().events, 100U);
  must(pool->trim());
  EXPECT_EQ(held(), 0U);
}

// A callback stands for another thread that acts at the worst moment.
using Interleaving = PoolTest;

struct WithViewsOrNot : PoolTest, testing::WithParamInterface<bool> {};
INSTANTIATE_TEST_SUITE_P(, WithViewsOrNot, testing::Bool());

TEST_P(WithViewsOrNot, ThreadsMapHandlesOfManyPagesElsewhereUnderQueuedWork) {
  use_device({.page_bytes = 64 * kKiB});
  open({.limit = {2 * kGiB}, .release = {.idle_time = 1ms}, .views = GetParam()});
  std::atomic<bool> saw_a_view = false;
  const Stream streams[] = {new_stream(), new_stream(), new_stream()};
  std::barrier together(4);  // Threads that ran one after another would never reach the limit.
  run_threads(4, [&](int thread) {
    const detail::ScopeExit leave([&] { together.arrive_and_drop(); });
    SeededChoices choices(static_cast<std::uint64_t>(thread));
    const Stream& stream = streams[thread % 3];
    std::deque<void*> blocks;
    for (int round = 0; round < 1000; ++round) {
      if (round % 10 == 0) together.arrive_and_wait();
      const Result<void*> block = pool->allocate(1 + choices.below(180 * kMiB), {.stream = stream});
      if (block) {
        write(blocks.emplace_back(*block), stream);
      } else {
        ASSERT_EQ(block.error().code(), ErrorCode::kOutOfMemory);
      }
      for (; blocks.size() > 3 + choices.below(2); blocks.pop_front()) give(blocks.front(), stream);
      if (choices.one_in(8)) must(device->complete_stream(stream.native()));
      if (choices.one_in(100)) must(pool->trim());
      if (choices.one_in(200)) must(pool->check_invariants());
      if (choices.one_in(50) && !must(pool->snapshot()).aliases.empty()) saw_a_view = true;
    }
    for (void* const block : blocks) give(block, stream);
  });
  EXPECT_EQ(saw_a_view, GetParam());
  EXPECT_TRUE(GetParam() || pool->stats().host_waits > 0);
}

TEST_F(Interleaving, ATrimSparesAPageThatWasUsedAgainSinceItLooked) {
  open(kGiB);
  const Stream stream = new_stream();
  device->complete(leave_pending(2 * kPage, stream));
  bool first = true;
  const Subscription observer = device->observe({.releasing = [&](void*, std::size_t) {
    if (std::exchange(first, false)) leave_pending(kPage, stream);
  }});
  EXPECT_EQ(must(pool->trim()), kPage);
}

TEST_F(Interleaving, AFreeJustBeforeARetrySleepsWakesIt) {
  // A retry also looks every 20 ms, but that alone would need longer than it is given.
  open({.limit = {8 * kPage}, .retry_time = 10s});
  std::vector<void*> blocks = allocate_many(*pool, 600, kKiB);
  const Subscription callback = pool->on_pressure([&](const Pressure& pressure) {
    if (pressure.freed_bytes > 0) return;  // One free for each retry.
    give(blocks.back());
    blocks.pop_back();
  });
  EXPECT_TRUE(pool->allocate(8 * kPage, {.retry_on_failure = true}));
}

}  // namespace
}  // namespace snugfit::test
