// A language's runtime can end any wait, and have garbage collected before a refusal.
#include "allocator/stack_fixture.hpp"
#include "core/caller.hpp"

namespace snugfit::test {
namespace {

class ImpatientCaller final : public detail::Caller {
 public:
  bool prepare_to_wait() noexcept override { return true; }
  bool is_interrupted() noexcept override { return ++looks_ > 1; }

 private:
  int looks_ = 0;
};

template <typename Call>
testing::AssertionResult is_interrupted(Call call) {
  const ImpatientCaller caller;
  return fails_with(call(), ErrorCode::kFailedPrecondition, "interrupted");
}

class Interruption : public OnEachStack {
 protected:
  const std::shared_ptr<HostDevice> host = must(HostDevice::create());
  const Stream stream = must(Stream::create(host));
};
SNUGFIT_RUN_ON_EACH_STACK(Interruption);

TEST_P(Interruption, EndsEachWaitAndLosesNothing) {
  const AllocatorStack stack = open_on(host, "limit=16MiB,retry_time=24h");
  Allocator& top = *stack.top;
  void* const block = must(top.allocate(10 * kMiB, {.stream = stream}));
  EXPECT_TRUE(is_interrupted([&] { return top.allocate(10 * kMiB, {.retry_on_failure = true}); }));
  {
    const Stall stall(*host, stream.native());
    must(top.deallocate(block, stream));
    EXPECT_TRUE(is_interrupted([&] { return top.allocate(10 * kMiB); }));
    EXPECT_TRUE(is_interrupted([&] { return top.trim({.wait = true}); }));
    EXPECT_TRUE(is_interrupted([&] { return stream.synchronize(); }));
    if (stack.guard) {
      EXPECT_TRUE(is_interrupted([&] { return stack.guard->check(); }));
    }
  }
  EXPECT_EQ(top.stats().failure_count, 0U);
  must(top.deallocate(must(top.allocate(10 * kMiB))));
  must(top.check_invariants());
}

TEST_P(Interruption, NeverEndsTheWaitOfADestructor) {
  AllocatorStack stack = open_on(host);
  auto* const bytes = static_cast<char*>(must(stack.top->allocate(kMiB, {.stream = stream})));
  std::atomic<bool> has_run{false};
  must(host->enqueue(stream.native(), [&] {
    std::this_thread::sleep_for(5 * detail::Caller::kPatience);
    bytes[0] = 1;
    has_run = true;
  }));
  const ImpatientCaller caller;
  stack = {};
  EXPECT_TRUE(has_run);
}

TEST_P(Interruption, GarbageIsCollectedBeforeARefusalAndCountsAsNone) {
  struct Collector final : detail::Caller {
    bool collect_garbage() noexcept override {
      return garbage != nullptr && owner->deallocate(std::exchange(garbage, nullptr));
    }
    Allocator* owner = nullptr;
    void* garbage = nullptr;
  };
  const auto top = open_on(host, "limit=16MiB").top;
  Collector collector;
  collector.owner = top.get();
  collector.garbage = must(top->allocate(10 * kMiB));
  must(top->allocate(10 * kMiB));
  EXPECT_EQ(top->stats().failure_count, 0U);
}

TEST(InterruptedSleep, LeavesTheGroupAsItWas) {
  const auto pool = must(open_allocator("device=host")).pool;
  const Group group = must(pool->create_group());
  auto* const bytes = static_cast<char*>(must(pool->allocate(8 * kPage, {.group = group})));
  bytes[8 * kPage - 1] = 7;
  EXPECT_TRUE(is_interrupted([&] { return pool->sleep(group); }));
  ASSERT_FALSE(must(pool->is_asleep(group)));
  must(pool->sleep(group));
  EXPECT_TRUE(is_interrupted([&] { return pool->wake(group); }));
  EXPECT_TRUE(must(pool->is_asleep(group)));
  EXPECT_EQ(pool->stats().held_bytes, 0U);
  must(pool->wake(group));
  EXPECT_EQ(bytes[8 * kPage - 1], 7);
}

}  // namespace
}  // namespace snugfit::test
