#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "snugfit/bfc_allocator.hpp"
#include "support/devices.hpp"

namespace snugfit::test {

inline std::shared_ptr<BfcAllocator> make_pool(std::shared_ptr<Device> device,
                                               std::size_t limit_bytes,
                                               PoolMode mode = PoolMode::kAuto) {
  return must(BfcAllocator::create(std::move(device), {.limit = {limit_bytes}, .mode = mode}));
}

inline std::vector<void*> allocate_many(Allocator& allocator, std::size_t count, std::size_t bytes,
                                        const AllocationOptions& options = {}) {
  std::vector<void*> blocks(count);
  for (void*& block : blocks) block = must(allocator.allocate(bytes, options));
  return blocks;
}

/// Frees the first block, and each `stride`-th from there.
inline void free_many(Allocator& allocator, const std::vector<void*>& blocks,
                      std::size_t stride = 1) {
  for (std::size_t index = 0; index < blocks.size(); index += stride) {
    must(allocator.deallocate(blocks[index]));
  }
}

template <typename T>
testing::AssertionResult refused_for(const Result<T>& result, OutOfMemoryCause cause) {
  if (result) return testing::AssertionFailure() << "it succeeded";
  const OutOfMemoryReport* report = result.error().report();
  if (report != nullptr && report->cause == cause) return testing::AssertionSuccess();
  return testing::AssertionFailure() << result.error().message();
}

/// For what another thread brings about.
inline bool eventually(const std::function<bool()>& holds) {
  for (int tries = 0; tries < 30'000 && !holds(); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return holds();
}

inline void run_threads(int count, const std::function<void(int)>& body) {
  std::deque<std::jthread> threads;
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      try {
        body(index);
      } catch (const std::exception& error) {
        ADD_FAILURE() << error.what();
      }
    });
  }
}

/// A pool on a simulated device. Each test ends by checking that the pool is whole, that it gives
/// everything back, and that the device saw no misuse.
class PoolTest : public testing::Test {
 protected:
  void use_device(const SimulatedDeviceOptions& options) {
    device = must(SimulatedDevice::create(options));
  }
  void open(const PoolOptions& options) {
    close();
    pool = must(BfcAllocator::create(device, options));
  }
  void open(std::size_t limit_bytes, PoolMode mode = PoolMode::kAuto) {
    open({.limit = {limit_bytes}, .mode = mode});
  }

  void close() {
    device->clear_fault();
    if (pool) must(pool->check_invariants());
    device->complete_all();
    pool.reset();
    EXPECT_EQ(device->violations(), kNoViolations);
    EXPECT_EQ(device->usage().physical_bytes, 0U);
    EXPECT_EQ(device->usage().reserved_bytes, 0U);
  }
  void TearDown() override { close(); }

  void* take(std::size_t bytes, const AllocationOptions& options = {}) {
    return must(pool->allocate(bytes, options));
  }
  void give(void* block, const StreamRef& stream = {}) { must(pool->deallocate(block, stream)); }
  std::size_t held() const { return pool->stats().held_bytes; }
  Stream new_stream() const { return must(Stream::create(device)); }

  /// Queues a write of the whole block, which stays unfinished until the test says otherwise.
  Ticket write(void* block, const StreamRef& stream) {
    const std::size_t bytes = must(pool->block_info(block)).requested_bytes;
    return must(device->queue_work(stream.native(), {block, bytes}));
  }
  /// Allocates, writes and frees on one stream.
  Ticket leave_pending(std::size_t bytes, const StreamRef& stream, Group group = {}) {
    void* const block = take(bytes, {.stream = stream, .group = group});
    const Ticket work = write(block, stream);
    give(block, stream);
    return work;
  }

  std::shared_ptr<SimulatedDevice> device = must(SimulatedDevice::create());
  std::shared_ptr<BfcAllocator> pool;
};

class PoolTestInBothModes : public PoolTest, public testing::WithParamInterface<PoolMode> {
 protected:
  void open(const PoolOptions& options) { PoolTest::open(options); }
  void open(std::size_t limit_bytes) { PoolTest::open(limit_bytes, GetParam()); }
};

}  // namespace snugfit::test

#define SNUGFIT_RUN_IN_BOTH_MODES(Suite)                                                   \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(PoolMode::kPages, PoolMode::kRegions), \
                           [](const auto& test) { return test.index == 0 ? "Pages" : "Regions"; })
