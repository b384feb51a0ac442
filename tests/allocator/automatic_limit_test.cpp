// With no limit given, allocators follow the device, and leave its reserve alone while they can.
#include "allocator/pool/pool_fixture.hpp"
#include "allocator/stack_fixture.hpp"
#include "support/forwarding_device.hpp"

namespace snugfit::test {
namespace {

constexpr std::size_t kCard = 8 * kGiB;
constexpr std::size_t kReserve = 512 * kMiB;
// What a guard's red zones can add to a few blocks.
constexpr std::size_t kSlack = 8 * kPage;

class AutomaticLimit : public OnEachStack {
 protected:
  std::size_t free_bytes() const { return must(device->free_bytes()); }

  const std::shared_ptr<SimulatedDevice> device =
      must(SimulatedDevice::create({.capacity_bytes = kCard}));
};
SNUGFIT_RUN_ON_EACH_STACK(AutomaticLimit);

TEST_P(AutomaticLimit, StartsBelowTheReserve) {
  EXPECT_EQ(open_on(device).top->stats().limit_bytes, kCard - kReserve);
  const auto large = must(SimulatedDevice::create({.capacity_bytes = 100 * kGiB}));
  EXPECT_EQ(open_on(large).top->stats().limit_bytes, 98 * kGiB);
  const auto pinned = must(SimulatedDevice::create({.memory_type = MemoryType::kPinnedHost}));
  EXPECT_EQ(open_on(pinned).top->stats().limit_bytes, pinned->info().total_bytes);
}

TEST_P(AutomaticLimit, UsesWhatANeighbourGaveBack) {
  must(device->set_neighbour_bytes(6 * kGiB));
  const auto top = open_on(device).top;
  must(top->allocate(1));
  must(device->set_neighbour_bytes(0));
  must(top->allocate(7 * kGiB));
  EXPECT_GE(free_bytes(), kReserve);
  EXPECT_EQ(top->stats().limit_bytes, kCard - kReserve);
}

TEST_P(AutomaticLimit, SpendsTheReserveRatherThanFailAndLittleMoreThanItNeeds) {
  const auto top = open_on(device).top;
  must(top->allocate(kCard - kReserve / 2));
  EXPECT_GE(free_bytes(), kReserve / 4);
  std::size_t served = 0;
  Result<void*> block = nullptr;
  while ((block = top->allocate(3 * kMiB))) served += 3 * kMiB;
  EXPECT_GE(served, kReserve / 2 - 2 * kSlack);
  EXPECT_LT(free_bytes(), 2 * kPage);
  EXPECT_EQ(report_of(block).limit_bytes, kCard);
  EXPECT_FALSE(fails_with(block, ErrorCode::kOutOfMemory, "raise the limit"));
  EXPECT_EQ(top->stats().failure_count, 1U);
}

TEST_P(AutomaticLimit, KeepsNothingOfTheReserveAfterARefusal) {
  must(device->set_neighbour_bytes(2 * kGiB));
  const auto top = open_on(device).top;
  for (const std::size_t bytes : {7 * kGiB, 9 * kGiB}) {
    EXPECT_FALSE(top->allocate(bytes));
    EXPECT_EQ(free_bytes(), 6 * kGiB);
    EXPECT_EQ(top->stats().limit_bytes, 6 * kGiB - kReserve);
  }
}

TEST_P(AutomaticLimit, DoesNotEmptyTheDeviceForARequestThatCannotFit) {
  must(device->set_neighbour_bytes(kGiB));
  const auto top = open_on(device).top;
  free_many(*top, allocate_many(*top, 100, 64 * kMiB), 2);
  for (int again = 0; again < 2; ++again) EXPECT_FALSE(top->allocate(4 * kGiB));
  EXPECT_LE(device->usage().peak_physical_bytes, kCard - kGiB - kReserve);
}

TEST_P(AutomaticLimit, GetsAllThatADriverGivesBeyondWhatItReports) {
  struct Modest final : ForwardingDevice {
    using ForwardingDevice::ForwardingDevice;
    Result<std::size_t> free_bytes() override { return must(inner_->free_bytes()) / 2; }
  };
  must(open_on(std::make_shared<Modest>(device)).top->allocate(7 * kGiB));
}

TEST_P(AutomaticLimit, KeepsNothingThatItTookFromADriverWhichReportsTooMuch) {
  struct Boastful final : ForwardingDevice {
    using ForwardingDevice::ForwardingDevice;
    Result<std::size_t> free_bytes() override { return must(inner_->free_bytes()) + 64 * kMiB; }
  };
  must(device->set_neighbour_bytes(kGiB));
  const auto top = open_on(std::make_shared<Boastful>(device)).top;
  free_many(*top, allocate_many(*top, 100, 64 * kMiB), 2);
  EXPECT_FALSE(top->allocate(4000 * kMiB));
  EXPECT_GE(free_bytes(), kReserve - 64 * kMiB);
}

TEST_P(AutomaticLimit, WaitsAndAsksOthersBeforeItTouchesTheReserve) {
  const auto top = open_on(device).top;
  const auto idle = open_on(device, "limit=4GiB").top;
  must(idle->deallocate(must(idle->allocate(2 * kGiB))));
  const Stream stream = must(Stream::create(device));
  void* const pending = must(top->allocate(2 * kGiB, {.stream = stream}));
  must(device->queue_work(stream.native(), {pending, 1}));
  must(top->deallocate(pending, stream));
  must(top->allocate(kCard - kReserve - kSlack));
  EXPECT_LE(device->usage().peak_physical_bytes, kCard - kReserve);
}

TEST_P(AutomaticLimit, GivesTheReserveBackInTheFreeThatLetsIt) {
  const auto top = open_on(device, "quarantine=0").top;
  must(top->allocate(kGiB));
  must(top->deallocate(must(top->allocate(7 * kGiB - kSlack))));
  EXPECT_GE(free_bytes(), kReserve);
  must(top->allocate(kGiB));
  EXPECT_GE(free_bytes(), kReserve);
}

TEST_P(AutomaticLimit, StaysBelowOneThatTheProgramSets) {
  const auto top = open_on(device).top;
  top->budget()->set_limit(kGiB);
  EXPECT_TRUE(fails_with(top->allocate(2 * kGiB), ErrorCode::kOutOfMemory, "limit 1.00 GiB"));
  top->budget()->set_limit(kCard);
  EXPECT_EQ(top->stats().limit_bytes, kCard - kReserve);
  must(top->allocate(kCard - kSlack));
}

TEST_P(AutomaticLimit, BlamesTheLiveDataAndNotTheDriversOwnContext) {
  must(device->set_neighbour_bytes(600 * kMiB));
  const auto top = open_on(device).top;
  must(top->allocate(7 * kGiB));
  EXPECT_EQ(report_of(top->allocate(500 * kMiB)).cause, OutOfMemoryCause::kTooMuchLiveData);
}

class AutomaticLimitOfAPool : public PoolTest {
 protected:
  AutomaticLimitOfAPool() {
    use_device({.capacity_bytes = kCard});
    open(PoolOptions{});
  }
  std::size_t free_bytes() const { return must(device->free_bytes()); }
};

TEST_F(AutomaticLimitOfAPool, PiecesHolesTogetherAndLeavesTheReserveThoughANeighbourCameLater) {
  must(device->set_neighbour_bytes(kGiB));
  free_many(*pool, allocate_many(*pool, 96, 64 * kMiB), 2);
  take(3 * kGiB);
  EXPECT_EQ(free_bytes(), kReserve);
}

TEST_F(AutomaticLimitOfAPool, DoesNotMakeGoodWhatOtherLibrariesTookOfTheReserve) {
  give(take(kCard - kReserve));
  must(device->set_neighbour_bytes(kReserve));
  const std::uint64_t calls = device->calls();
  give(take(kCard - kReserve));
  EXPECT_EQ(device->calls(), calls);
}

TEST_F(AutomaticLimitOfAPool, AJobThatNeedsTheReserveInEachStepKeepsItUntilItEnds) {
  void* const weights = take(2 * kGiB);
  const auto step = [&] { free_many(*pool, allocate_many(*pool, 95, 64 * kMiB)); };
  step();
  EXPECT_GE(free_bytes(), kReserve);
  step();
  const std::uint64_t calls = device->calls();
  for (int again = 0; again < 40; ++again) step();
  EXPECT_EQ(device->calls(), calls);
  give(weights);
  EXPECT_GE(free_bytes(), kReserve);
}

TEST_F(AutomaticLimitOfAPool, AJobThatHasStoppedNeedingTheReserveGivesItBack) {
  for (int spike = 0; spike < 3; ++spike) give(take(kCard - 64 * kMiB));
  EXPECT_LT(free_bytes(), kReserve);
  for (int step = 0; step < 100; ++step) give(take(4 * kMiB));
  EXPECT_GE(free_bytes(), kReserve);
}

TEST_F(AutomaticLimitOfAPool, OnePoolRepaysWhatAnotherBorrowed) {
  const auto other = must(BfcAllocator::create(device));
  void* const large = take(kCard - kReserve - 100 * kMiB);
  must(other->allocate(500 * kMiB));
  give(large);
  EXPECT_GE(free_bytes(), kReserve);
}

TEST_F(AutomaticLimitOfAPool, HasHandlesInProportionToWhatItCanGet) {
  use_device({});
  must(device->set_neighbour_bytes(70 * kGiB));
  pool = must(BfcAllocator::create(device));
  take(kGiB);
  EXPECT_EQ(must(pool->snapshot()).regions.front().bytes, 2 * kPage);
}

TEST_F(AutomaticLimitOfAPool, TheReserveGoesBackOnceQueuedWorkHasFinishedWithIt) {
  const Stream stream = new_stream();
  void* const small = take(kKiB);
  const Ticket work = leave_pending(kCard - kPage, stream);
  EXPECT_FALSE(device->finished(work));
  EXPECT_EQ(free_bytes(), 0U);
  device->complete_all();
  give(small);
  EXPECT_GE(free_bytes(), kReserve);
}

TEST_F(AutomaticLimitOfAPool, ThreadsThatBorrowAtOnceAreAllServed) {
  take(kCard - kReserve);
  run_threads(4, [&](int) {
    for (int round = 0; round < 200; ++round) give(take(kReserve / 4));
  });
  EXPECT_EQ(pool->stats().failure_count, 0U);
}

}  // namespace
}  // namespace snugfit::test
