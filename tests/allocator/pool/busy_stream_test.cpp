// A stream that is never idle, and keeps reusing the edge of memory that it freed long ago.
#include <atomic>

#include "allocator/pool/pool_fixture.hpp"
#include "snugfit/host_device.hpp"

namespace snugfit::test {
namespace {

using namespace std::chrono_literals;

class BusyStream : public testing::Test {
 protected:
  /// The job stops only when the test ends, so a request that it starves never returns.
  void start(const PoolOptions& options, std::size_t bytes) {
    pool = must(BfcAllocator::create(device, options));
    must(pool->deallocate(must(pool->allocate(800 * kMiB, {.stream = stream}))));
    job_ = std::jthread([this, bytes](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        void* const block = must(pool->allocate(bytes, {.stream = stream}));
        ++queued_;
        must(device->enqueue(stream.native(), [this] {
          std::this_thread::sleep_for(2ms);
          --queued_;
        }));
        must(pool->deallocate(block));
        while (queued_ > 8) std::this_thread::sleep_for(100us);
      }
      must(stream.synchronize());
    });
    ASSERT_TRUE(eventually([&] { return queued_ > 4; }));
  }

  const std::shared_ptr<HostDevice> device = must(HostDevice::create({.capacity_bytes = kGiB}));
  const Stream stream = must(Stream::create(device));
  std::shared_ptr<BfcAllocator> pool;

 private:
  std::atomic<int> queued_{0};
  std::jthread job_;
};

TEST_F(BusyStream, DoesNotStarveARequestWithoutAStream) {
  start({}, 2 * kMiB);
  must(pool->deallocate(must(pool->allocate(500 * kMiB))));
  EXPECT_LT(pool->stats().host_waits, 50U);
}

TEST_F(BusyStream, DoesNotStarveRequestsThatMayNotWait) {
  start({}, 2 * kMiB);
  EXPECT_TRUE(eventually([&, served = false]() mutable {
    return served = served || pool->allocate(500 * kMiB, {.allow_host_wait = false}).ok();
  }));
}

TEST_F(BusyStream, LetsAnotherPoolHaveTheRest) {
  start({}, 2 * kMiB);
  EXPECT_TRUE(must(BfcAllocator::create(device))->allocate(800 * kMiB));
}

TEST_F(BusyStream, LetsATrimHaveTheRest) {
  start({}, 2 * kMiB);
  EXPECT_GT(must(pool->trim({.wait = true})), 700 * kMiB);
}

TEST_F(BusyStream, LetsTheReleasePolicyHaveTheRest) {
  start({.release = {.idle_time = 20ms}}, 2 * kMiB);
  EXPECT_TRUE(eventually([&] { return pool->stats().held_bytes < 100 * kMiB; }));
}

}  // namespace
}  // namespace snugfit::test
