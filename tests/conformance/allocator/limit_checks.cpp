// What every allocator does at its limit.
#include <chrono>
#include <thread>

#include "conformance/allocator/subject.hpp"

namespace snugfit::test {
namespace {

using namespace std::chrono_literals;

void explains_failure(const Subject& subject) {
  const auto allocator = subject.make("name=subject");
  void* const block = must(allocator->allocate(kLargeBlock, {.tag = Tag("optimiser")}));
  const Result<void*> refused = allocator->allocate(kLargeBlock + 1);
  ASSERT_TRUE(fails_with(refused, ErrorCode::kOutOfMemory, std::to_string(kLargeBlock + 1)));
  const OutOfMemoryReport* const report = refused.error().report();
  ASSERT_NE(report, nullptr);
  EXPECT_EQ(report->cause, OutOfMemoryCause::kTooMuchLiveData);
  EXPECT_EQ(report->allocator, "subject");
  EXPECT_EQ(report->limit_bytes, kConformanceLimit);
  ASSERT_EQ(report->holders.size(), 1U);
  EXPECT_EQ(report->holders[0].tag.name(), "optimiser");
  EXPECT_EQ(allocator->stats().failure_count, 1U);

  must(allocator->deallocate(block));
  must(allocator->allocate(kLargeBlock + 1));
  EXPECT_LE(allocator->stats().peak_held_bytes, kConformanceLimit);
}

void trims(const Subject& subject) {
  const auto allocator = subject.make();
  void* const small = must(allocator->allocate(100));
  must(allocator->deallocate(must(allocator->allocate(5 * kMiB))));
  must(allocator->deallocate(small));
  const std::size_t held = allocator->stats().held_bytes;
  EXPECT_EQ(must(allocator->trim()), held);
  EXPECT_EQ(allocator->stats().held_bytes, 0U);
  EXPECT_EQ(subject.budget().used_bytes(), 0U);
}

void retries(const Subject& subject) {
  const auto allocator = subject.make("retry_time=10min");
  void* const block = must(allocator->allocate(kLargeBlock));
  // Neither of these may wait: the first did not ask to, and the second can never fit.
  EXPECT_FALSE(allocator->allocate(kLargeBlock));
  EXPECT_FALSE(allocator->allocate(2 * kConformanceLimit, {.retry_on_failure = true}));
  std::thread other([&] {
    std::this_thread::sleep_for(10ms);
    EXPECT_TRUE(allocator->deallocate(block));
  });
  EXPECT_TRUE(allocator->allocate(kLargeBlock, {.retry_on_failure = true}));
  other.join();
}

void stops_retrying(const Subject& subject) {
  const auto allocator = subject.make("retry_time=10ms");
  must(allocator->allocate(kLargeBlock));
  const auto start = std::chrono::steady_clock::now();
  EXPECT_TRUE(fails_with(allocator->allocate(kLargeBlock, {.retry_on_failure = true}),
                         ErrorCode::kOutOfMemory));
  EXPECT_TRUE(std::chrono::steady_clock::now() - start >= 10ms);
  EXPECT_EQ(allocator->stats().failure_count, 1U);
}

void asks_pressure_callbacks(const Subject& subject) {
  const auto allocator = subject.make();
  void* cached = must(allocator->allocate(kLargeBlock));
  const Subscription cache = subject.device()->on_pressure(
      [&](std::size_t) { EXPECT_TRUE(allocator->deallocate(std::exchange(cached, nullptr))); });
  EXPECT_TRUE(allocator->allocate(kLargeBlock));
  EXPECT_EQ(cached, nullptr);
}

void shares_a_budget(const Subject& subject) {
  const auto first = subject.make();
  const auto second = subject.make("trace=off");
  void* const block = must(first->allocate(kLargeBlock));
  const Result<void*> refused = second->allocate(kLargeBlock);
  ASSERT_TRUE(fails_with(refused, ErrorCode::kOutOfMemory));
  EXPECT_EQ(refused.error().report()->cause, OutOfMemoryCause::kOutsideMemory);
  must(first->deallocate(block));
  must(second->allocate(kLargeBlock));
}

}  // namespace

std::vector<Check> limit_checks() {
  return {{"ExplainsAFailureAndRecovers", explains_failure},
          {"TrimGivesEverythingBack", trims},
          {"RetriesOnlyWhenAskedAndWhenItCouldFit", retries},
          {"StopsRetryingAfterItsTime", stops_retrying},
          {"AsksPressureCallbacksBeforeFailing", asks_pressure_callbacks},
          {"GivesIdleMemoryToAnotherUnderOneBudget", shares_a_budget}};
}

}  // namespace snugfit::test
