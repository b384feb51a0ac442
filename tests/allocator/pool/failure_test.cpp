#include <algorithm>

#include "allocator/pool/pool_fixture.hpp"

namespace snugfit::test {
namespace {

using namespace std::chrono_literals;
using Cause = OutOfMemoryCause;

using Failure = PoolTestInBothModes;
SNUGFIT_RUN_IN_BOTH_MODES(Failure);

TEST_P(Failure, IsImmediateUnlessWaitingIsAskedForAndCouldHelp) {
  // Any wait would outlast the test's time-out.
  open({.limit = {64 * kMiB}, .mode = GetParam(), .retry_time = 24h});
  take(48 * kMiB);
  const std::uint64_t calls = device->calls(Calls::kMemory);
  for (int round = 0; round < 100; ++round) {
    EXPECT_TRUE(refused_for(pool->allocate(32 * kMiB), Cause::kTooMuchLiveData));
    EXPECT_TRUE(refused_for(pool->allocate(128 * kMiB, {.retry_on_failure = true}),
                            Cause::kTooMuchLiveData));
  }
  EXPECT_EQ(pool->stats().failure_count, 200U);
  EXPECT_EQ(device->calls(Calls::kMemory), calls);
}

TEST_P(Failure, OfARetryComesWhenItsTimeIsUp) {
  open({.limit = {64 * kMiB}, .mode = GetParam(), .retry_time = 30ms});
  take(48 * kMiB);
  const auto start = std::chrono::steady_clock::now();
  EXPECT_TRUE(
      refused_for(pool->allocate(32 * kMiB, {.retry_on_failure = true}), Cause::kTooMuchLiveData));
  EXPECT_GE(std::chrono::steady_clock::now() - start, 30ms);
  EXPECT_EQ(pool->stats().failure_count, 1U);
}

TEST_P(Failure, OfAHopelessRequestLeavesTheCacheAlone) {
  open(256 * kMiB);
  take(100 * kMiB);
  give(take(100 * kMiB));
  const std::size_t before = held();
  EXPECT_TRUE(refused_for(pool->allocate(200 * kMiB), Cause::kTooMuchLiveData));
  EXPECT_TRUE(refused_for(pool->allocate(kMaxRequestBytes), Cause::kTooMuchLiveData));
  EXPECT_EQ(held(), before);
}

TEST_P(Failure, OfADeviceThatRefusesEverythingIsReportedAndPasses) {
  open(kGiB);
  for (const ErrorCode code : {ErrorCode::kOutOfMemory, ErrorCode::kDeviceError}) {
    device->inject({.times = Fault::kForever, .code = code});
    EXPECT_TRUE(fails_with(pool->allocate(1), code));
    EXPECT_TRUE(fails_with(pool->allocate(600 * kMiB), code));
    EXPECT_LT(device->clear_fault(), 200U);
    EXPECT_EQ(held(), 0U);
    must(pool->check_invariants());
  }
  take(kGiB);
}

TEST_P(Failure, OfAnyDriverCallInAGrowthOrAMoveLeaksNothingAndARetrySucceeds) {
  for (const ErrorCode code : {ErrorCode::kOutOfMemory, ErrorCode::kDeviceError}) {
    for (const bool at_the_limit : {false, true}) {
      std::uint64_t nth = 0;
      for (bool reached = true; reached;) {
        SCOPED_TRACE(testing::Message() << to_string(code) << " at call " << ++nth);
        open(128 * kMiB);
        if (at_the_limit) {
          free_many(*pool, allocate_many(*pool, 4, 32 * kMiB),
                    GetParam() == PoolMode::kPages ? 2 : 1);
        }
        const std::size_t bytes =
            (at_the_limit && GetParam() == PoolMode::kRegions ? 128 : 64) * kMiB;
        device->inject({.calls = Calls::kMemory, .nth = nth, .code = code});
        const Result<void*> first = pool->allocate(bytes);
        reached = device->clear_fault() > 0;
        must(pool->check_invariants());
        ASSERT_EQ(held(), device->usage().physical_bytes);
        ASSERT_TRUE(first || fails_with(first, code));
        write(first ? *first : take(bytes), StreamRef::bare(nullptr));
      }
      EXPECT_GT(nth, 1U);
    }
  }
}

TEST_P(Failure, OfAnyDriverCallInATrimLosesNoMemory) {
  for (std::uint64_t nth = 1, failed = 1; failed > 0; ++nth) {
    open(64 * kMiB);
    free_many(*pool, allocate_many(*pool, 4, 16 * kMiB));
    device->inject({.calls = Calls::kMemory, .nth = nth, .code = ErrorCode::kDeviceError});
    (void)pool->trim();
    failed = device->clear_fault();
    ASSERT_EQ(held(), device->usage().physical_bytes) << nth;
    write(take(64 * kMiB), StreamRef::bare(nullptr));
  }
}

TEST_P(Failure, OfAnyDriverCallWhileThePoolIsMadeLeaksNothing) {
  for (std::uint64_t nth = 1, failed = 1; failed > 0; ++nth) {
    device->inject({.calls = Calls::kAcquiring, .nth = nth, .code = ErrorCode::kDeviceError});
    (void)BfcAllocator::create(device,
                               {.limit = {16 * kMiB}, .mode = GetParam(), .preallocate = true});
    failed = device->clear_fault();
    close();
  }
}

/// A pool of 1 GiB in which 100,000 small blocks under many tags take 100 MiB, less a little.
class Explanation : public PoolTest {
 protected:
  void open_crowded(PoolOptions options = {}) {
    options.limit.bytes = kGiB;
    open(options);
    allocate_many(*pool, 50'000, kKiB, {.tag = Tag("tokens")});
    for (int index = 0; index < 50; ++index) {
      allocate_many(*pool, 1000, kKiB, {.tag = Tag("layer " + std::to_string(index))});
    }
  }

  static void expect_one_screen(const Result<void*>& result, Cause cause,
                                std::initializer_list<const char*> phrases) {
    ASSERT_TRUE(refused_for(result, cause));
    const std::string text = result.error().message();
    EXPECT_LE(std::count(text.begin(), text.end(), '\n'), 23) << text;
    for (const char* phrase : phrases) EXPECT_NE(text.find(phrase), text.npos) << text;
    EXPECT_NE(text.find("48.83 MiB in 50000 blocks: tokens"), text.npos) << text;
    EXPECT_NE(text.find("limit 1.00 GiB"), text.npos) << text;
  }
};

TEST_F(Explanation, NamesTooMuchLiveData) {
  open_crowded();
  take(800 * kMiB, {.tag = Tag("weights")});
  expect_one_screen(pool->allocate(200 * kMiB), Cause::kTooMuchLiveData,
                    {"200.00 MiB", "live 897.66 MiB",
                     "holders:\n    800.00 MiB in 1 block: weights", "raise the limit"});
}

TEST_F(Explanation, NamesFragmentationAndAdvisesPages) {
  open_crowded({.mode = PoolMode::kRegions, .preallocate = true});
  free_many(*pool, allocate_many(*pool, 28, 32 * kMiB), 2);
  expect_one_screen(pool->allocate(128 * kMiB), Cause::kFragmentation, {"mode=pages"});
}

TEST_F(Explanation, NamesPendingFrees) {
  open_crowded();
  const Stream stalled = new_stream();
  leave_pending(900 * kMiB, stalled);
  expect_one_screen(pool->allocate(200 * kMiB, {.allow_host_wait = false}), Cause::kPendingFrees,
                    {"still uses 900.00 MiB", "synchronise"});
}

TEST_F(Explanation, NamesANeighbour) {
  open_crowded();
  must(device->set_neighbour_bytes(must(device->free_bytes()) - 10 * kMiB));
  expect_one_screen(pool->allocate(500 * kMiB), Cause::kOutsideMemory,
                    {"hold 79.89 GiB of the device, which leaves this one 108.00 MiB"});
}

TEST_F(Explanation, NamesPartlyUsedPages) {
  open(64 * kMiB);
  free_many(*pool, allocate_many(*pool, 1024, 64 * kKiB), 2);
  EXPECT_TRUE(refused_for(pool->allocate(8 * kMiB), Cause::kPartlyUsedPages));
}

TEST_F(Explanation, GivesTheFreeBytesAndTheLargestHoleAndNoAdviceThatCannotBeTaken) {
  use_device({.map_pages = false});
  open({.limit = {256 * kMiB}, .preallocate = true});
  free_many(*pool, allocate_many(*pool, 8, 32 * kMiB), 2);
  const Result<void*> refused = pool->allocate(128 * kMiB);
  ASSERT_TRUE(fails_with(refused, ErrorCode::kOutOfMemory,
                         "128.00 MiB is free in the pool, but the largest hole is 32.00 MiB"));
  EXPECT_FALSE(fails_with(refused, ErrorCode::kOutOfMemory, "mode=pages"));
}

TEST_F(Explanation, DoesNotAdviseRaisingALimitThatIsTheWholeDevice) {
  use_device({.capacity_bytes = 256 * kMiB});
  open(256 * kMiB);
  take(200 * kMiB);
  const Result<void*> refused = pool->allocate(100 * kMiB);
  ASSERT_TRUE(refused_for(refused, Cause::kTooMuchLiveData));
  EXPECT_FALSE(fails_with(refused, ErrorCode::kOutOfMemory, "raise the limit"));
}

TEST_F(Explanation, BlamesNoNeighbourWhenTheLimitIsBeyondTheDevice) {
  use_device({.capacity_bytes = 256 * kMiB});
  open(kGiB);
  take(200 * kMiB);
  EXPECT_TRUE(refused_for(pool->allocate(100 * kMiB), Cause::kTooMuchLiveData));
}

}  // namespace
}  // namespace snugfit::test
