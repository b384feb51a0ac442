// PyTorch's contract, under which a reader need not be declared.
#include "allocator/pool/pool_fixture.hpp"
#include "support/forwarding_device.hpp"

namespace snugfit::test {
namespace {

class WholeDevice : public PoolTestInBothModes {
 protected:
  Stream owner_on(const std::shared_ptr<Device>& on) {
    return must(Stream::borrow(on, must(on->create_stream()), FreesWaitFor::kTheWholeDevice));
  }
  /// Frees a block that a stream of which the pool knows nothing still reads.
  Ticket leave_to_a_reader(std::size_t bytes, const Stream& owner) {
    void* const block = take(bytes, {.stream = owner});
    const Ticket read = must(device->queue_work(reader.native(), {block, bytes, true}));
    give(block, owner);
    return read;
  }

  const Stream first = owner_on(device);
  const Stream second = owner_on(device);
  const Stream reader = new_stream();
};
SNUGFIT_RUN_IN_BOTH_MODES(WholeDevice);

TEST_P(WholeDevice, ABlockIsReusedAtOnceOnItsOwnStream) {
  open(64 * kMiB);
  leave_to_a_reader(64 * kMiB, first);
  const std::uint64_t calls = device->calls();
  give(take(64 * kMiB, {.stream = first}), first);
  EXPECT_EQ(device->calls(), calls);
}

TEST_P(WholeDevice, AnotherStreamGrowsWhileItCanAndThenWaitsOnTheHost) {
  open(128 * kMiB);
  const Ticket read = leave_to_a_reader(64 * kMiB, first);
  EXPECT_EQ(must(pool->trim()), 0U);
  write(take(64 * kMiB, {.stream = second}), second);
  EXPECT_EQ(pool->stats().host_waits, 0U);
  take(64 * kMiB, {.stream = second});
  EXPECT_TRUE(device->finished(read));
}

TEST_P(WholeDevice, AnotherStreamGetsItOnceTheDeviceHasPassedTheFree) {
  open(kGiB);
  device->complete(leave_to_a_reader(64 * kMiB, first));
  take(64 * kMiB, {.stream = second});
  EXPECT_EQ(held(), 64 * kMiB);
  EXPECT_EQ(pool->stats().host_waits, 0U);
}

TEST_P(WholeDevice, NearTheLimitNothingBlocksThatCouldSucceedWithout) {
  open(8 * kGiB);
  take(6 * kGiB, {.stream = first});
  const Ticket read = leave_to_a_reader(kGiB, first);
  for (const std::size_t mebibytes : {3, 5, 70, 130, 9}) take(mebibytes * kMiB, {.stream = first});
  EXPECT_FALSE(device->finished(read));
}

TEST_P(WholeDevice, ACaptureIsNotBrokenAndKeepsNoOlderBlock) {
  open(kGiB);
  void* const older = take(64 * kMiB, {.stream = first});
  const Group graph = must(pool->create_group());
  must(pool->begin_capture(graph, first));
  must(device->set_capturing(first.native(), true));
  give(older, first);
  give(take(kMiB, {.stream = second}), second);
  EXPECT_TRUE(fails_with(device->synchronize(), ErrorCode::kCapturing));
  must(device->set_capturing(first.native(), false));
  must(pool->end_capture(graph));
  must(pool->trim({.wait = true}));
  EXPECT_EQ(held(), 0U);
}

TEST_P(WholeDevice, ADriverWithoutItsEventIsSynchronizedAsALastResort) {
  class Older final : public ForwardingDevice {
    using ForwardingDevice::ForwardingDevice;
    Result<NativeEvent> do_record_device_event() override {
      return Error(ErrorCode::kUnsupported, "too old");
    }
  };
  const auto older = std::make_shared<Older>(device);
  const Stream owners[] = {owner_on(older), owner_on(older)};
  pool = make_pool(older, 128 * kMiB, GetParam());
  const Ticket read = leave_to_a_reader(64 * kMiB, owners[0]);
  take(64 * kMiB, {.stream = owners[1]});
  EXPECT_FALSE(device->finished(read));
  take(64 * kMiB, {.stream = owners[1]});
  EXPECT_TRUE(device->finished(read));
}

TEST_P(WholeDevice, GraphsThatShareAGroupShareNoBlockAcrossStreams) {
  open(kGiB);
  const Group shared = must(pool->create_group());
  const auto capture_scratch = [&](const Stream& on, std::size_t bytes) {
    must(pool->begin_capture(shared, on));
    void* const block = take(bytes, {.stream = on});
    give(block, on);
    must(pool->end_capture(shared));
    return block;
  };
  for (const std::size_t bytes : {kKiB, 64 * kMiB}) {
    void* const scratch = capture_scratch(first, bytes);
    EXPECT_NE(capture_scratch(second, bytes), scratch);
    EXPECT_EQ(capture_scratch(first, bytes), scratch);
  }
}

}  // namespace
}  // namespace snugfit::test
