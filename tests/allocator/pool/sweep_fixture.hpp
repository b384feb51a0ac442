#pragma once

#include "allocator/pool/flaky_device.hpp"
#include "allocator/pool/pool_fixture.hpp"
#include "support/failing_heap.hpp"

namespace snugfit::test {

class Sweep : public PoolTest, public testing::WithParamInterface<Breakage> {
 protected:
  /// `script` must free what it allocates.
  void sweep(const std::shared_ptr<Device>& inner, const PoolOptions& options,
             const std::function<void()>& script) {
    flaky_ = std::make_shared<FlakyDevice>(inner, GetParam());
    std::uint64_t nth = 0;
    do {
      SCOPED_TRACE(testing::Message() << "failure point " << ++nth);
      calls_to_failure_ = nth;
      pool = must(BfcAllocator::create(flaky_, options));
      EXPECT_NO_THROW(script());
      must(pool->trim({.wait = true}));
      EXPECT_EQ(held(), 0U);
      give(take(options.limit.bytes));
      close();
      EXPECT_EQ(device->usage().events, 0U);
    } while (calls_to_failure_ == 0 && !HasFailure());
    EXPECT_GT(nth, 1U);
    RecordProperty("failure_points", static_cast<int>(points_ += nth - 1));
  }
  void sweep_both_modes(std::size_t limit_bytes, const std::function<void()>& script) {
    for (const PoolMode mode : {PoolMode::kPages, PoolMode::kRegions}) {
      sweep(device, {.limit = {limit_bytes}, .mode = mode}, script);
    }
  }

  /// Only what is called through this can fail.
  template <typename Call>
  auto survive(Call call) -> decltype(must(call())) {
    if (calls_to_failure_ == 0) return must(call());
    const bool heap = GetParam() >= Breakage::kHeapFailsOnce;
    const std::uint64_t& calls = heap ? heap_calls : flaky_->calls;
    std::uint64_t& failing_call = heap ? failing_heap_call : flaky_->failing_call;
    const std::uint64_t planted = calls + calls_to_failure_;
    heap_stays_exhausted = GetParam() == Breakage::kHeapRunsDry;
    failing_call = planted;
    auto result = call();
    failing_call = 0;
    heap_stays_exhausted = false;
    calls_to_failure_ = planted - std::min(planted, calls);
    if (calls_to_failure_ > 0) return must(std::move(result));
    must(pool->check_invariants());
    EXPECT_EQ(held(), flaky_->info().total_bytes - must(flaky_->free_bytes()));
    EXPECT_EQ(held(), pool->budget()->used_bytes());
    return result ? must(std::move(result)) : must(call());
  }
  void* take_flakily(std::size_t bytes, const AllocationOptions& options = {}) {
    return survive([&] { return pool->allocate(bytes, options); });
  }
  void give_flakily(void* block, const StreamRef& stream = {}) {
    survive([&] { return pool->deallocate(block, stream); });
  }
  void use_once(std::size_t bytes, const StreamRef& stream, Group group = {}) {
    void* const block = take_flakily(bytes, {.stream = stream, .group = group});
    write(block, stream);
    give_flakily(block, stream);
  }
  /// A failure leaves the size as it was.
  void resize_flakily(void* block, std::size_t bytes, const StreamRef& stream = {}) {
    const std::size_t old = must(pool->block_info(block)).requested_bytes;
    bool is_first = true;
    survive([&] {
      if (!std::exchange(is_first, false)) {
        EXPECT_EQ(must(pool->block_info(block)).requested_bytes, old);
      }
      return pool->resize(block, bytes, {.stream = stream});
    });
    if (bytes > old)
      must(device->queue_work(stream.native(), {static_cast<char*>(block) + old, bytes - old}));
  }
  Stream flaky_stream() const { return must(Stream::create(flaky_)); }

 private:
  std::shared_ptr<FlakyDevice> flaky_;
  std::uint64_t calls_to_failure_ = 0;
  std::uint64_t points_ = 0;
};

}  // namespace snugfit::test
