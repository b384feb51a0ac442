// Refusals that involve others: a driver, a neighbour, a second allocator. The random programs
// check those of one allocator alone.
#include "allocator/pool/pool_fixture.hpp"
#include "allocator/stack_fixture.hpp"
#include "support/forwarding_device.hpp"

namespace snugfit::test {
namespace {

using Cause = OutOfMemoryCause;

template <typename T>
testing::AssertionResult says(const Result<T>& refused, std::string_view words) {
  return fails_with(refused, ErrorCode::kOutOfMemory, words);
}

/// Its driver refuses any one allocation of more than 4 GiB.
class CappedDevice final : public ForwardingDevice {
 public:
  explicit CappedDevice(bool tells_free_bytes)
      : ForwardingDevice(
            must(SimulatedDevice::create({.capacity_bytes = 16 * kGiB, .map_pages = false}))),
        tells_free_bytes_(tells_free_bytes) {}

  Result<std::size_t> free_bytes() override {
    return tells_free_bytes_ ? inner_->free_bytes() : Error(ErrorCode::kUnsupported, "no");
  }

 private:
  Result<void*> do_allocate(std::size_t bytes) override {
    return bytes <= 4 * kGiB ? inner_->allocate(bytes) : Error(ErrorCode::kOutOfMemory, "no");
  }

  const bool tells_free_bytes_;
};

class Refusals : public OnEachStack {
 protected:
  const std::shared_ptr<SimulatedDevice> device =
      must(SimulatedDevice::create({.capacity_bytes = 16 * kGiB}));
};
SNUGFIT_RUN_ON_EACH_STACK(Refusals);

TEST_P(Refusals, BlameNobodyElseForADriversCapOnOneAllocation) {
  for (const bool tells_free_bytes : {true, false}) {
    const auto top = open_on(std::make_shared<CappedDevice>(tells_free_bytes)).top;
    const Result<void*> refused = top->allocate(5 * kGiB);
    EXPECT_EQ(report_of(refused).cause, Cause::kDriverRefusal);
    EXPECT_TRUE(says(refused, "smaller blocks"));
    EXPECT_FALSE(says(refused, "other users"));
    allocate_many(*top, 2, 2560 * kMiB);
  }
}

TEST_P(Refusals, ExplainAllocatorsThatShareABudgetOrADeviceTogether) {
  const Config shared{.pool = {.limit = {.budget = std::make_shared<Budget>(12 * kGiB)}}};
  const std::pair<Config, const char*> ways[] = {
      {shared, "same budget"},
      {{}, "same device"},
      {{.pool = {.limit = {.fraction = 1}}}, "same device"}};
  for (const auto& [config, words] : ways) {
    const auto weights = open_on(device, "name=weights", config).top;
    const auto cache = open_on(device, "name=cache", config).top;
    must(cache->allocate(kGiB, {.tag = Tag("keys")}));
    must(weights->allocate(10 * kGiB, {.tag = Tag("layers")}));
    const Result<void*> refused = cache->allocate(8 * kGiB);
    const OutOfMemoryReport& report = report_of(refused);
    EXPECT_EQ(report.cause, Cause::kOutsideMemory);
    ASSERT_EQ(report.neighbours.size(), 1U);
    EXPECT_EQ(report.neighbours[0].live_bytes, 10 * kGiB);
    EXPECT_EQ(report.neighbours[0].held_bytes, weights->stats().held_bytes);
    EXPECT_EQ(report.outside_bytes, 0U);
    EXPECT_TRUE(
        says(refused, "1 block: layers, beside it in 'weights'\n    1.00 GiB in 1 block: keys"));
    EXPECT_TRUE(says(refused, words));
    EXPECT_TRUE(says(refused, "keep less alive in all of them together"));
    EXPECT_FALSE(says(refused, "other users"));
  }
}

TEST_P(Refusals, SayHowMuchOtherProcessesHold) {
  const auto second = open_on(device, "name=second").top;
  must(second->allocate(kMiB));
  must(device->set_neighbour_bytes(12 * kGiB));
  for (const char* limit : {"limit=auto", "limit=8GiB"}) {
    const Result<void*> refused = open_on(device, limit).top->allocate(6 * kGiB);
    EXPECT_EQ(report_of(refused).cause, Cause::kOutsideMemory);
    EXPECT_TRUE(says(refused, "Other processes and libraries hold 12.00 GiB"));
    EXPECT_FALSE(says(refused, "raise the limit"));
  }
}

TEST_P(Refusals, PutOurOwnAllocatorsBeforeOthersWhereThoseAreEnough) {
  must(device->set_neighbour_bytes(2 * kGiB));
  const auto second = open_on(device, "allocator=direct").top;
  must(second->allocate(kGiB));
  const Result<void*> refused = open_on(device).top->allocate(13 * kGiB + 8 * kMiB);
  EXPECT_TRUE(says(refused, "They hold 1.00 GiB of the same device, and others 2.00 GiB"));
}

TEST_P(Refusals, AdviseATrimOfANeighbourThatCouldNotBeAsked) {
  const Config shared{.pool = {.limit = {.budget = std::make_shared<Budget>(kGiB)}}};
  const auto elsewhere = open_on(must(SimulatedDevice::create()), "allocator=pool", shared).top;
  must(elsewhere->deallocate(must(elsewhere->allocate(600 * kMiB))));
  const auto top = open_on(device, "", shared).top;
  EXPECT_TRUE(says(top->allocate(600 * kMiB), "trim the other allocators"));
  must(elsewhere->trim({.wait = true}));
  must(top->allocate(600 * kMiB));
}

TEST_P(Refusals, LeaveOutAllocatorsThatHaveNoBearing) {
  const auto unrelated = open_on(device, "limit=4GiB").top;
  must(unrelated->allocate(kGiB));
  const Result<void*> refused = open_on(device, "limit=64MiB").top->allocate(kGiB);
  EXPECT_TRUE(report_of(refused).neighbours.empty());
}

TEST_P(Refusals, CountNothingThatSleeps) {
  const Config shared{.pool = {.limit = {.budget = std::make_shared<Budget>(kGiB)}}};
  const AllocatorStack stack = open_on(device, "allocator=pool,mode=pages", shared);
  const Group group = must(stack.pool->create_group());
  must(stack.top->allocate(800 * kMiB, {.tag = Tag("asleep"), .group = group}));
  must(stack.pool->sleep(group));
  must(stack.top->allocate(600 * kMiB));
  const auto other = open_on(device, "", shared).top;
  for (Allocator* const requester : {stack.top.get(), other.get()}) {
    const Result<void*> refused = requester->allocate(600 * kMiB);
    EXPECT_TRUE(says(refused, "live 600.00 MiB"));
    EXPECT_FALSE(says(refused, "asleep"));
  }
}

using RefusalsOfAPool = PoolTest;

TEST_F(RefusalsOfAPool, CountAsPinnedOnlyWhatATrimWouldLeave) {
  open(kGiB);
  void* const large = take(900 * kMiB);
  const std::vector<void*> small = allocate_many(*pool, 200, kMiB / 2);
  give(large);
  for (std::size_t index = 0; index < small.size(); ++index) {
    if (index % 4 != 0) give(small[index]);
  }
  const Result<void*> refused = pool->allocate(950 * kMiB);
  EXPECT_TRUE(says(refused, "75.00 MiB is free only in pages that live blocks share"));
  EXPECT_FALSE(says(refused, "largest_handle"));
  must(pool->trim());
  EXPECT_EQ(report_of(refused).pinned_bytes, held() - pool->stats().live_bytes);
}

TEST_F(RefusalsOfAPool, AdviseSmallerHandlesWhereThoseWouldDo) {
  for (const std::size_t largest_handle : {std::size_t{0}, kPage}) {
    open({.limit = {16 * kGiB}, .largest_handle_bytes = largest_handle});
    give(take(16 * kGiB));
    free_many(*pool, allocate_many(*pool, 7000, kPage), 2);
    const Result<void*> block = pool->allocate(4 * kGiB);
    EXPECT_TRUE(largest_handle == 0 ? says(block, "lower largest_handle")
                                    : testing::AssertionResult(block.ok()));
  }
}

TEST_F(RefusalsOfAPool, PointAtTheLimitsRoundingWhenNothingIsAlive) {
  for (const bool preallocate : {false, true}) {
    open({.limit = {101 * kMiB}, .preallocate = preallocate});
    give(take(60 * kMiB));
    const Result<void*> refused = pool->allocate(100 * kMiB + kMiB / 2);
    EXPECT_TRUE(says(refused, "needs 102.00 MiB, and there is room for 100.00 MiB"));
    EXPECT_TRUE(says(refused, "raise the limit to 102 MiB"));
    EXPECT_FALSE(says(refused, "live blocks"));
  }
}

}  // namespace
}  // namespace snugfit::test
