#include "support/devices.hpp"

namespace snugfit::test {
namespace {

constexpr ErrorCode kMisuse = ErrorCode::kInvalidArgument;

class Simulated : public testing::Test {
 protected:
  Ticket work(NativeStream stream, std::size_t offset, std::size_t bytes, bool read_only = false) {
    return must(device->queue_work(stream, {advanced(memory, offset), bytes, read_only}));
  }
  void order(NativeStream before, NativeStream after) {
    const NativeEvent event = must(device->record_event(before));
    must(device->wait_event(after, event));
    device->release_event(event);
  }
  std::size_t violations() const { return device->violations().size(); }

  const std::shared_ptr<SimulatedDevice> device =
      must(SimulatedDevice::create({.capacity_bytes = 8 * kPage, .address_space_bytes = kGiB}));
  void* const memory = must(device->allocate(kPage));
  const NativeStream first = must(device->create_stream());
  const NativeStream second = must(device->create_stream());
  const NativeStream third = must(device->create_stream());
};

TEST(SimulatedOptions, AreChecked) {
  for (const SimulatedDeviceOptions& options : {SimulatedDeviceOptions{.capacity_bytes = 0},
                                                {.capacity_bytes = SIZE_MAX},
                                                {.page_bytes = 0},
                                                {.page_bytes = 1000},
                                                {.memory_type = MemoryType{}},
                                                {.ordinal = -1},
                                                {.ordinal = 1024}}) {
    EXPECT_TRUE(fails_with(SimulatedDevice::create(options), kMisuse));
  }
}

TEST_F(Simulated, CapacityIsSharedWithTheNeighbour) {
  EXPECT_TRUE(fails_with(device->set_neighbour_bytes(8 * kPage), ErrorCode::kOutOfMemory));
  must(device->set_neighbour_bytes(6 * kPage));
  EXPECT_EQ(must(device->free_bytes()), kPage);
  EXPECT_TRUE(fails_with(device->create_handle(2 * kPage), ErrorCode::kOutOfMemory));
  must(device->set_neighbour_bytes(0));
  must(device->release_handle(must(device->create_handle(7 * kPage))));
  EXPECT_EQ(device->usage().physical_bytes, kPage);
  EXPECT_EQ(device->usage().peak_physical_bytes, 8 * kPage);
  EXPECT_EQ(violations(), 0U);
}

TEST_F(Simulated, ReservationsAreCappedAndTheirAddressesReused) {
  void* const low = must(device->reserve(kGiB / 2));
  void* const high = must(device->reserve(kGiB / 2));
  EXPECT_TRUE(fails_with(device->reserve(kPage), ErrorCode::kOutOfMemory, "addresses"));
  must(device->unreserve(low, kGiB / 2));
  must(device->unreserve(high, kGiB / 2));
  EXPECT_EQ(must(device->reserve(kGiB)), low);
}

TEST_F(Simulated, RejectsAndNotesEachMisuse) {
  void* const range = must(device->reserve(4 * kPage));
  const PhysicalHandle mapped = must(device->create_handle(2 * kPage));
  const PhysicalHandle spare = must(device->create_handle(2 * kPage));
  must(device->map(range, {&mapped, 1}));
  const NativeEvent event = must(device->record_event(first));
  device->release_event(event);
  must(device->destroy_stream(third));
  const Status misuses[] = {
      device->deallocate(memory, kPage / 2),
      device->deallocate(advanced(memory, 256), kPage),
      device->reserve(kPage + 1).error(),
      device->create_handle(0).error(),
      device->map(advanced(range, kPage), {&spare, 1}),
      device->map(advanced(range, 3 * kPage), {&spare, 1}),
      device->unmap(advanced(range, 2 * kPage), mapped),
      device->unmap(range, {mapped.value, kPage}),
      device->unmap(range, spare),
      device->release_handle(mapped),
      device->release_handle({99, kPage}),
      device->unreserve(range, 4 * kPage),
      device->synchronize_stream(third),
      device->destroy_stream(nullptr),
      device->synchronize_event(event),
      device->fill(range, 0, 2 * kPage + 1, first),
      device->queue_work(first, {memory, kPage + 1}).error(),
  };
  for (const Status& misuse : misuses)
    EXPECT_TRUE(fails_with(misuse, kMisuse)) << &misuse - misuses;
  EXPECT_EQ(violations(), std::size(misuses));
  EXPECT_EQ(device->usage().mapped_bytes, 2 * kPage);
}

TEST_F(Simulated, FailsTheChosenCallsAndCountsThem) {
  const std::uint64_t before = device->calls();
  device->inject(
      {.calls = Calls::kAllocate, .nth = 2, .times = 2, .code = ErrorCode::kDeviceError});
  must(device->allocate(1));
  must(device->create_handle(kPage));
  EXPECT_TRUE(fails_with(device->allocate(1), ErrorCode::kDeviceError));
  EXPECT_TRUE(fails_with(device->allocate(1), ErrorCode::kDeviceError));
  must(device->allocate(1));
  EXPECT_EQ(device->clear_fault(), 2U);
  EXPECT_EQ(device->calls() - before, 5U);
  EXPECT_EQ(device->calls(Calls::kCreateHandle | Calls::kCreateStream), 4U);
}

TEST_F(Simulated, WorkFinishesOnlyWhenToldAndInOrder) {
  const Ticket early = work(first, 0, 1);
  const Ticket middle = work(first, 0, 1);
  const NativeEvent event = must(device->record_event(first));
  const Ticket late = work(first, 0, 1);
  EXPECT_FALSE(device->finished(early) || must(device->event_done(event)));
  device->complete(middle);
  EXPECT_TRUE(device->finished(early) && must(device->event_done(event)));
  EXPECT_FALSE(device->finished(late) || must(device->stream_idle(first)));
  must(device->synchronize_stream(first));
  EXPECT_TRUE(device->finished(late));
  EXPECT_EQ(device->calls(Calls::kHostWaits), 1U);
  device->release_event(event);
}

TEST_F(Simulated, WaitsOrderWorkThroughSeveralStreamsAndDevices) {
  const Ticket awaited = work(first, 0, 1);
  order(first, second);
  const Ticket later = work(first, 1, 1);
  order(second, third);
  EXPECT_TRUE(must(device->ordered_before(awaited, third)));
  EXPECT_FALSE(must(device->ordered_before(later, third)));
  EXPECT_FALSE(must(device->stream_idle(third)));

  const auto other = must(SimulatedDevice::create({.ordinal = 1}));
  must(must(Stream::borrow(other, nullptr)).wait_for(must(Stream::borrow(device, third))));
  other->complete(must(other->queue_work(nullptr)));
  EXPECT_TRUE(device->finished(awaited));
  EXPECT_FALSE(device->finished(later));
}

TEST_F(Simulated, ARecycledHandleNamesAnUnrelatedStream) {
  const Ticket orphan = work(first, 0, 1);
  must(device->destroy_stream(first));
  ASSERT_EQ(must(device->create_stream()), first);
  EXPECT_FALSE(must(device->ordered_before(orphan, first)));
  EXPECT_TRUE(must(device->stream_idle(first)));
  device->complete_all();
  EXPECT_TRUE(device->finished(orphan));
}

TEST_F(Simulated, NotesUnorderedWorkOnTheSameBytesOnly) {
  work(first, 100, 100);
  work(second, 0, 100);
  work(second, 200, 100);
  order(first, third);
  work(third, 120, 10);
  EXPECT_EQ(violations(), 0U);
  work(second, 199, 1, true);
  EXPECT_EQ(violations(), 1U);
  work(first, 125, 1);
  EXPECT_EQ(violations(), 2U);
}

TEST_F(Simulated, ReadsMayOverlapButAWriteMustFollowThemAll) {
  work(first, 0, 100, true);
  work(second, 50, 100, true);
  work(first, 0, 50);
  EXPECT_EQ(violations(), 0U);
  work(second, 99, 1);
  EXPECT_EQ(violations(), 1U);
  device->complete_all();
  must(device->fill(memory, 0, kPage, std::nullopt));
  EXPECT_EQ(violations(), 1U);
}

TEST_F(Simulated, NotesMemoryGivenBackUnderUnfinishedWork) {
  void* const range = must(device->reserve(kPage));
  const PhysicalHandle handle = must(device->create_handle(kPage));
  must(device->map(range, {&handle, 1}));
  must(device->copy(range, memory, 1, CopyKind::kDeviceToDevice, first));
  must(device->unmap(range, handle));
  must(device->deallocate(memory, kPage));
  EXPECT_EQ(violations(), 2U);
}

/// Two handles of a page at `home`, and again at `view` in the other order.
class SimulatedAliases : public Simulated {
 protected:
  SimulatedAliases() {
    must(device->map(home, std::vector{low, high}));
    must(device->map(view, std::vector{high, low}));
  }
  void touch(NativeStream stream, void* base, std::size_t offset, std::size_t bytes,
             bool read_only = false) {
    must(device->queue_work(stream, {advanced(base, offset), bytes, read_only}));
  }

  const PhysicalHandle low = must(device->create_handle(kPage));
  const PhysicalHandle high = must(device->create_handle(kPage));
  void* const home = must(device->reserve(4 * kPage));
  void* const view = advanced(home, 2 * kPage);
};

TEST_F(SimulatedAliases, UnorderedWorkIsJudgedByHandleAndOffset) {
  touch(first, home, 100, 100);
  touch(second, view, 0, kPage + 100);
  touch(second, view, kPage + 200, 100);
  order(first, third);
  touch(third, view, kPage + 120, 10);
  EXPECT_EQ(violations(), 0U);
  touch(second, view, kPage + 199, 1, true);
  EXPECT_EQ(violations(), 1U);
  touch(first, home, 125, 1);
  EXPECT_EQ(violations(), 2U);
  touch(first, home, kPage - 1, 2);
  EXPECT_EQ(violations(), 3U);
}

TEST_F(SimulatedAliases, ReadsMayOverlapButAWriteMustFollowThemAll) {
  touch(first, home, 0, 100, true);
  touch(second, view, kPage, 100, true);
  EXPECT_EQ(violations(), 0U);
  touch(first, home, 99, 1);
  EXPECT_EQ(violations(), 1U);
}

TEST_F(SimulatedAliases, OneUnitOfWorkMayWriteBytesThroughOneAddressOnly) {
  touch(first, home, 0, 4 * kPage, true);
  touch(first, home, kPage + 100, kPage);
  must(device->copy(view, home, kPage, CopyKind::kDeviceToDevice, first));
  EXPECT_EQ(violations(), 0U);
  touch(first, home, kPage + 100, kPage + 1);
  EXPECT_EQ(violations(), 1U);
  must(device->copy(view, advanced(home, kPage), 1, CopyKind::kDeviceToDevice, first));
  EXPECT_EQ(violations(), 2U);
}

TEST_F(SimulatedAliases, OnlyAnAddressThatUnfinishedWorkUsesMustStay) {
  touch(first, view, 0, 1);
  touch(first, home, 0, 1);
  touch(first, view, kPage, 1);  // A later write to the same bytes does not excuse the earlier.
  must(device->unmap(advanced(home, kPage), high));
  EXPECT_EQ(violations(), 0U);
  EXPECT_TRUE(fails_with(device->release_handle(high), kMisuse, "still mapped"));
  must(device->unmap(view, high));
  EXPECT_EQ(violations(), 2U);
  must(device->unmap(home, low));
  EXPECT_EQ(violations(), 3U);
}

TEST(SimulatedOptions, CanForbidASecondAddress) {
  const auto device = must(SimulatedDevice::create({.maps_handles_twice = false}));
  void* const range = must(device->reserve(2 * kPage));
  const PhysicalHandle handle = must(device->create_handle(kPage));
  EXPECT_TRUE(fails_with(device->map(range, std::vector{handle, handle}), kMisuse, "already"));
  EXPECT_FALSE(device->info().maps_handles_twice);
}

TEST_F(Simulated, ACapturingStreamRunsNothingAndRefusesQueries) {
  const NativeEvent event = must(device->record_event(second));
  must(device->set_capturing(first, true));
  EXPECT_TRUE(device->finished(work(first, 0, 1)));
  EXPECT_TRUE(fails_with(device->stream_idle(first), ErrorCode::kCapturing));
  EXPECT_TRUE(fails_with(device->record_event(first), ErrorCode::kCapturing));
  EXPECT_TRUE(fails_with(device->wait_event(first, event), ErrorCode::kCapturing));
  EXPECT_TRUE(fails_with(device->synchronize_stream(first), ErrorCode::kCapturing));
  must(device->set_capturing(first, false));
  EXPECT_TRUE(must(device->stream_idle(first)));
  device->release_event(event);
}

}  // namespace
}  // namespace snugfit::test
