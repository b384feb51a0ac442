#include "allocator/stream_tracker.hpp"
#include "support/devices.hpp"
#include "support/forwarding_device.hpp"

namespace snugfit::test {
namespace {

using detail::PendingWork;
using detail::Stamp;
using detail::Timeline;

class WithDevice : public testing::Test {
 protected:
  void TearDown() override { EXPECT_EQ(device->violations(), kNoViolations); }

  const std::shared_ptr<SimulatedDevice> device = must(SimulatedDevice::create());
};

class Observers : public WithDevice {
 protected:
  RegionObserver observer() {
    const auto note = [this](const char* sign) {
      return [=, this](void* address, std::size_t bytes) {
        log += sign + std::to_string(bytes / kPage);
        addresses.push_back(address);
      };
    };
    return {note("+"), note("-")};
  }

  std::string log;
  std::vector<void*> addresses;
  Subscription subscription = device->observe(observer());
  void* const range = must(device->reserve(3 * kPage));
  const PhysicalHandle handles[2] = {must(device->create_handle(kPage)),
                                     must(device->create_handle(2 * kPage))};
};

TEST_F(Observers, HearOfEachRegionAndMappingUntilCancelled) {
  void* const plain = must(device->allocate(4 * kPage));
  must(device->map(range, handles));
  must(device->unmap(advanced(range, kPage), handles[1]));
  must(device->deallocate(plain, 4 * kPage));
  subscription.cancel();
  must(device->unmap(range, handles[0]));
  EXPECT_EQ(log, "+4+1+2-2-4");
  void* const second = advanced(range, kPage);
  EXPECT_EQ(addresses, (std::vector{plain, range, second, second, plain}));
}

TEST_F(Observers, HearNothingOfAMapThatFailsPartWay) {
  for (std::uint64_t nth = 1; nth <= 3; ++nth) {
    device->inject({.nth = nth});
    EXPECT_TRUE(fails_with(device->map(range, handles), ErrorCode::kOutOfMemory));
    EXPECT_EQ(device->usage().mapped_bytes, 0U);
  }
  EXPECT_EQ(log, "");
}

TEST_F(Observers, HearWhenMemoryStaysAfterAll) {
  void* const plain = must(device->allocate(kPage));
  device->inject({.code = ErrorCode::kDeviceError});
  EXPECT_TRUE(fails_with(device->deallocate(plain, kPage), ErrorCode::kDeviceError));
  EXPECT_EQ(log, "+1-1+1");
}

TEST(Subscription, MayOutliveItsDevice) {
  auto device = must(SimulatedDevice::create());
  const auto token = std::make_shared<int>();
  Subscription subscription = device->on_pressure([token](std::size_t) {});
  device.reset();
  subscription.cancel();
  EXPECT_EQ(token.use_count(), 1);
}

using Relief = WithDevice;

TEST_F(Relief, CallbacksRunOldestFirstUntilEnoughIsFree) {
  std::string log;
  const Subscription throwing = device->on_pressure([](std::size_t) { throw std::bad_alloc(); });
  const Subscription older = device->on_pressure([&](std::size_t bytes) {
    log += "a" + std::to_string(bytes);
    EXPECT_FALSE(device->relieve_pressure(1, [] { return true; })) << "a round within a round";
  });
  const Subscription newer = device->on_pressure([&](std::size_t) { log += "b"; });
  EXPECT_TRUE(device->relieve_pressure(7, [&] { return !log.empty(); }));
  EXPECT_FALSE(device->relieve_pressure(8, [] { return false; }));
  EXPECT_EQ(log, "a7a8b");
}

using Streams = WithDevice;

TEST_F(Streams, DestroyTheirOwnHandleOnceAndABorrowedOneNever) {
  const NativeStream native = must(device->create_stream());
  {
    Stream owned = must(Stream::create(device));
    Stream moved = std::move(owned);
    // NOLINTNEXTLINE(bugprone-use-after-move)
    EXPECT_TRUE(fails_with(owned.synchronize(), ErrorCode::kFailedPrecondition));
    EXPECT_EQ(device->usage().streams, 2U);
    moved = must(Stream::borrow(device, native));
    EXPECT_EQ(device->usage().streams, 1U);
  }
  EXPECT_EQ(device->usage().streams, 1U);
}

TEST_F(Streams, WaitForEachOtherWithoutBlockingTheHost) {
  const Stream producer = must(Stream::create(device));
  const Stream consumer = must(Stream::create(device));
  const Ticket work = must(device->queue_work(producer.native()));
  must(consumer.wait_for(producer));
  EXPECT_FALSE(device->finished(work));
  EXPECT_TRUE(must(device->ordered_before(work, consumer.native())));
  EXPECT_EQ(device->usage().events, 0U);
  const Stream foreign = must(Stream::create(must(HostDevice::create())));
  EXPECT_TRUE(fails_with(consumer.wait_for(foreign), ErrorCode::kUnsupported, "host"));
}

TEST_F(Streams, NeedADeviceThatHasThem) {
  EXPECT_TRUE(fails_with(Stream::create(nullptr), ErrorCode::kInvalidArgument));
  const auto plain = std::make_shared<ForwardingDevice>(device, DeviceInfo{.name = "plain"});
  EXPECT_TRUE(fails_with(Stream::create(plain), ErrorCode::kUnsupported, "plain"));
}

class Timelines : public WithDevice {
 protected:
  Ticket work() { return must(device->queue_work(native)); }

  std::optional<Stream> stream = must(Stream::create(device));
  const NativeStream native = stream->native();
  const std::shared_ptr<Timeline> timeline =
      detail::timeline_in(StreamRef(*stream))->shared_from_this();
  const detail::StreamTracker tracker{device, Captures::kDetected};
};

TEST_F(Timelines, AStampCostsNoCallAndAnIdleStreamNoEvent) {
  const std::uint64_t calls = device->calls();
  const Stamp stamp = timeline->now();
  EXPECT_FALSE(timeline->finished(stamp));
  EXPECT_EQ(device->calls(), calls);
  EXPECT_TRUE(timeline->poll(stamp));
  EXPECT_EQ(device->calls(Calls::kRecordEvent), 0U);
  work();
  EXPECT_FALSE(timeline->poll(timeline->now()));
}

TEST_F(Timelines, AStreamThatIsNeverIdleIsStillSeenToPassAStamp) {
  const Ticket early = work();
  const Stamp stamp = timeline->now();
  EXPECT_FALSE(timeline->poll(stamp));
  work();
  device->complete(early);
  EXPECT_TRUE(timeline->poll(stamp));
}

TEST_F(Timelines, WaitsCoverAFencedStampAndNoLaterWork) {
  const Ticket early = work();
  const PendingWork pending = must(tracker.work_on(*stream));
  const Ticket late = work();
  must(timeline->order_before(pending.stamp, *device, nullptr));
  EXPECT_TRUE(must(device->ordered_before(early, nullptr)));
  EXPECT_FALSE(must(device->ordered_before(late, nullptr)));
  must(pending.wait());
  EXPECT_TRUE(device->finished(early) && pending.finished());
  EXPECT_FALSE(device->finished(late));
}

TEST_F(Timelines, ManyFencesHoldFewEventsAndNeverFinishEarly) {
  std::vector<std::pair<Ticket, Stamp>> marks;
  for (int index = 0; index < 1000; ++index) {
    const Ticket ticket = work();
    marks.emplace_back(ticket, must(tracker.work_on(*stream)).stamp);
  }
  EXPECT_LE(device->usage().events, 128U);
  for (const auto& [ticket, stamp] : marks) {
    EXPECT_FALSE(timeline->poll(stamp));
    device->complete(ticket);
  }
  EXPECT_TRUE(timeline->poll(marks.back().second));
}

TEST_F(Timelines, OutliveTheirStreamWithoutUsingItsHandle) {
  const Ticket last = work();
  const Stamp stamp = timeline->now();
  stream.reset();
  EXPECT_FALSE(timeline->poll(stamp));
  must(timeline->wait(stamp));
  EXPECT_TRUE(device->finished(last));
}

TEST_F(Timelines, AStreamThatCannotRecordItsLastEventIsWaitedFor) {
  const Ticket last = work();
  device->inject({.calls = Calls::kRecordEvent});
  stream.reset();
  EXPECT_TRUE(device->finished(last) && timeline->finished(timeline->now()));
}

TEST_F(Timelines, LeaveACapturingStreamAlone) {
  work();
  const Stamp before = timeline->now();
  must(timeline->begin_capture());
  const std::uint64_t calls = device->calls();
  EXPECT_FALSE(timeline->poll(timeline->now()));
  EXPECT_TRUE(fails_with(timeline->wait(timeline->now()), ErrorCode::kCapturing));
  EXPECT_EQ(device->calls(), calls);
  timeline->end_capture();
  must(timeline->wait(before));
}

TEST_F(Timelines, ABareHandleIsFencedAtOnceAndNotUsedAgain) {
  const NativeStream bare = must(device->create_stream());
  const Ticket ticket = must(device->queue_work(bare));
  const PendingWork pending = must(tracker.work_on(StreamRef::bare(bare)));
  must(device->destroy_stream(bare));
  EXPECT_FALSE(pending.poll());
  device->complete(ticket);
  EXPECT_TRUE(pending.poll());
}

}  // namespace
}  // namespace snugfit::test
