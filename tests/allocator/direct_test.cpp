#include "snugfit/direct_allocator.hpp"

#include <thread>

#include "snugfit/config.hpp"
#include "support/child_process.hpp"
#include "support/devices.hpp"
#include "support/forwarding_device.hpp"

namespace snugfit::test {
namespace {

class DirectTest : public testing::Test {
 protected:
  void TearDown() override {
    direct = nullptr;
    EXPECT_EQ(device->violations(), kNoViolations);
    EXPECT_EQ(device->usage().physical_bytes, 0U);
  }

  /// Frees a block that unfinished work still uses.
  Ticket free_busy(std::size_t bytes, const Stream& on) {
    void* const block = must(direct->allocate(bytes, {.stream = on}));
    const Ticket work = must(device->queue_work(on.native(), {block, bytes}));
    must(direct->deallocate(block, on));
    return work;
  }

  OutOfMemoryCause cause_of(const Result<void*>& refused) {
    if (refused || refused.error().report() == nullptr) throw std::runtime_error("no report");
    return refused.error().report()->cause;
  }

  std::shared_ptr<SimulatedDevice> device = must(SimulatedDevice::create());
  std::shared_ptr<DirectAllocator> direct =
      must(DirectAllocator::create(device, {.limit = {.bytes = 100 * kMiB}}));
  Stream stream = must(Stream::create(device));
};

TEST_F(DirectTest, MakesOneExactDriverAllocationPerRequest) {
  std::vector<std::size_t> sizes;
  const auto note = [&](void*, std::size_t bytes) { sizes.push_back(bytes); };
  const Subscription watch = device->observe({note, note});
  for (int round = 0; round < 2; ++round) must(direct->deallocate(must(direct->allocate(1001))));
  EXPECT_EQ(sizes, std::vector<std::size_t>(4, 1001));
  EXPECT_EQ(direct->stats().driver_calls, device->calls(Calls::kMemory));
  EXPECT_EQ(direct->stats().held_bytes, 0U);
}

TEST_F(DirectTest, HoldsAFreeBackUntilItsWorkHasFinishedAndNoLonger) {
  const Ticket work = free_busy(kMiB, stream);
  must(device->queue_work(stream.native()));
  EXPECT_EQ(must(direct->trim()), 0U);
  EXPECT_EQ(must(direct->snapshot()).blocks.at(0).state, BlockState::kPending);
  device->complete(work);
  must(direct->allocate(1));
  EXPECT_EQ(direct->stats().held_bytes, 1U);
  EXPECT_EQ(device->calls(Calls::kHostWaits), 0U);
}

TEST_F(DirectTest, AStalledStreamHoldsBackOnlyItsOwnFreesAtAFixedCostEach) {
  constexpr std::size_t kStalled = 500;
  for (std::size_t count = 0; count < kStalled; ++count) free_busy(256, stream);
  EXPECT_LT(device->calls(Calls::kQueryEvent | Calls::kQueryStream), 12 * kStalled);
  const Stream other = must(Stream::create(device));
  device->complete(free_busy(kMiB, other));
  for (std::size_t count = 0; count < kStalled; ++count) must(direct->allocate(1));
  EXPECT_EQ(direct->stats().held_bytes, kStalled * 257);
}

TEST_F(DirectTest, AtTheLimitWaitsForTheOldestFreeOnlyAndOnlyIfAllowed) {
  const Ticket older = free_busy(40 * kMiB, stream);
  const Ticket newer = free_busy(40 * kMiB, stream);
  const Result<void*> refused = direct->allocate(40 * kMiB, {.allow_host_wait = false});
  EXPECT_EQ(cause_of(refused), OutOfMemoryCause::kPendingFrees);
  EXPECT_EQ(refused.error().report()->pending_bytes, 80 * kMiB);
  EXPECT_FALSE(device->finished(older));

  must(direct->allocate(40 * kMiB));
  EXPECT_EQ(direct->stats().host_waits, 1U);
  EXPECT_EQ(cause_of(direct->allocate(70 * kMiB)), OutOfMemoryCause::kTooMuchLiveData);
  EXPECT_FALSE(device->finished(newer));
}

TEST_F(DirectTest, GivesNothingBackDuringACapture) {
  void* const block = must(direct->allocate(60 * kMiB));
  ++device->active_captures();
  must(direct->deallocate(block));
  EXPECT_EQ(must(direct->trim({.wait = true})), 0U);
  EXPECT_EQ(cause_of(direct->allocate(60 * kMiB)), OutOfMemoryCause::kGraphMemory);
  EXPECT_EQ(device->calls(Calls::kDeallocate), 0U);
  --device->active_captures();
  must(direct->allocate(60 * kMiB));
}

TEST_F(DirectTest, ACaptureTakesAnOversizedBlockOnlyIfItMust) {
  const auto capture = [&](std::initializer_list<std::size_t> sizes) {
    must(device->set_capturing(stream.native(), true));
    std::vector<void*> blocks;
    for (const std::size_t bytes : sizes) {
      blocks.push_back(must(direct->allocate(bytes, {.stream = stream})));
    }
    for (void* const block : blocks) must(direct->deallocate(block, stream));
    must(device->set_capturing(stream.native(), false));
    return blocks.back();
  };
  void* const large = capture({60 * kMiB});
  EXPECT_EQ(capture({256, 50 * kMiB}), large);
}

TEST_F(DirectTest, BlamesANeighbourWhenTheDriverRefuses) {
  must(device->set_neighbour_bytes(device->info().total_bytes - kMiB));
  const Result<void*> refused = direct->allocate(2 * kMiB);
  EXPECT_EQ(cause_of(refused), OutOfMemoryCause::kOutsideMemory);
  EXPECT_TRUE(refused.error().report()->driver_refused);
  EXPECT_EQ(direct->budget()->used_bytes(), 0U);
}

TEST_F(DirectTest, SurvivesDriverFailures) {
  device->inject({.calls = Calls::kAllocate, .code = ErrorCode::kDeviceError});
  EXPECT_TRUE(fails_with(direct->allocate(kMiB), ErrorCode::kDeviceError));
  void* const block = must(direct->allocate(kMiB));

  device->inject({.calls = Calls::kRecordEvent, .code = ErrorCode::kDeviceError});
  const Ticket work = must(device->queue_work(stream.native(), {block, kMiB}));
  must(direct->deallocate(block, StreamRef::bare(stream.native())));
  EXPECT_EQ(direct->stats().live_blocks, 0U);
  EXPECT_EQ(must(direct->trim()), 0U);

  device->complete(work);
  device->inject({.calls = Calls::kDeallocate, .code = ErrorCode::kDeviceError});
  EXPECT_TRUE(fails_with(direct->trim(), ErrorCode::kDeviceError));
  must(direct->check_invariants());
  EXPECT_EQ(must(direct->trim()), kMiB);
}

TEST_F(DirectTest, RefusesBadOptions) {
  EXPECT_TRUE(fails_with(DirectAllocator::create(nullptr), ErrorCode::kInvalidArgument, "device"));
  EXPECT_TRUE(
      fails_with(DirectAllocator::create(device, {.retry_time = std::chrono::milliseconds(-1)}),
                 ErrorCode::kInvalidArgument, "retry_time"));
}

TEST_F(DirectTest, CallsNoDriverInAForkedChild) {
  DeviceInfo info = device->info();
  info.survives_fork = false;
  const auto fragile = std::make_shared<ForwardingDevice>(device, info);
  const Stream queue = must(Stream::create(fragile));
  direct = must(DirectAllocator::create(fragile));
  free_busy(kMiB, queue);
  void* const block = must(direct->allocate(kMiB));
  EXPECT_TRUE(holds_in_child([&] {
    const std::uint64_t calls = device->calls();
    const std::size_t events = device->usage().events;
    must(direct->deallocate(block, StreamRef::bare(queue.native())));
    must(direct->trim({.wait = true}));
    const bool refused = fails_with(direct->allocate(1), ErrorCode::kForked, "fork");
    direct = nullptr;
    return refused && device->calls() == calls && device->usage().events == events;
  }));
}

TEST_F(DirectTest, NeitherWaitsNorBlamesANeighbourForMoreThanTheDeviceHas) {
  const DirectOptions options{.limit = {.bytes = 1000 * kGiB},
                              .retry_time = std::chrono::seconds(1)};
  direct = must(DirectAllocator::create(device, options));
  const std::shared_ptr<Allocator> routes[] = {direct, must(GuardAllocator::create(direct))};
  for (const auto& route : routes) {
    const auto calls_to_fail = [&](bool retries) {
      const std::uint64_t before = device->calls(Calls::kAllocate);
      EXPECT_TRUE(fails_with(route->allocate(100 * kGiB, {.retry_on_failure = retries}),
                             ErrorCode::kOutOfMemory, "larger than what the device can give"));
      return device->calls(Calls::kAllocate) - before;
    };
    EXPECT_EQ(calls_to_fail(true), calls_to_fail(false));
  }
}

TEST_F(DirectTest, KeepsItsShareOfTheBudgetUntilItsMemoryHasGoneBack) {
  const std::shared_ptr<Budget> budget = direct->budget();
  free_busy(kMiB, stream);
  std::size_t used = 0;
  const Subscription watch = device->observe(
      {[](void*, std::size_t) {}, [&](void*, std::size_t) { used = budget->used_bytes(); }});
  direct = nullptr;
  EXPECT_EQ(used, kMiB);
  EXPECT_EQ(budget->used_bytes(), 0U);
}

TEST(LastReference, MayBeDroppedByQueuedWorkWithMoreWorkBehindIt) {
  for (const char* const options : {"allocator=direct", "guard=on"}) {
    SCOPED_TRACE(options);
    const auto host = must(HostDevice::create());
    const Stream stream = must(Stream::create(host));
    const auto budget = std::make_shared<Budget>(64 * kMiB);
    const Config config = must(parse_config(options, {.pool = {.limit = {.budget = budget}}}));
    auto allocator = must(make_allocator(config, host)).top;
    void* const block = must(allocator->allocate(8 * kMiB, {.stream = stream}));

    const Stall stall(*host, stream.native());
    std::size_t used = 0;
    must(host->enqueue(stream.native(), [allocator] {}));
    must(host->enqueue(stream.native(), [&] { used = budget->used_bytes(); }));
    must(host->fill(block, 1, 8 * kMiB, stream.native()));
    must(allocator->deallocate(block, stream));
    allocator = nullptr;
    stall.resume();
    must(stream.synchronize());
    EXPECT_GE(used, 8 * kMiB);
    while (budget->used_bytes() > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

TEST(Direct, KeepsWorkingInAChildOnTheHost) {
  const auto direct = must(DirectAllocator::create(must(HostDevice::create())));
  void* const block = must(direct->allocate(kMiB));
  EXPECT_TRUE(holds_in_child([&] {
    return direct->deallocate(block) && direct->allocate(5) && direct->stats().held_bytes == 5;
  }));
}

}  // namespace
}  // namespace snugfit::test
