// Work on a bare handle that the free, or the sleep, does not name.
#include "allocator/pool/pool_fixture.hpp"
#include "support/forwarding_device.hpp"

namespace snugfit::test {
namespace {

class UnnamedWork : public PoolTest {
 protected:
  /// As OpenCL and plug-ins are: it can neither wait for all its streams nor tell them apart.
  void use_a_limited_device() {
    class Limited final : public ForwardingDevice {
      using ForwardingDevice::ForwardingDevice;
      bool can_synchronize() const noexcept override { return false; }
    };
    pool = make_pool(std::make_shared<Limited>(device), 64 * kMiB);
  }

  const NativeStream handle = must(device->create_stream());
  const StreamRef first = StreamRef::bare(handle);
  const StreamRef second = StreamRef::bare(must(device->create_stream()));
};

TEST_F(UnnamedWork, IsWaitedForWhateverTheFreeNames) {
  for (const StreamRef& named : {StreamRef(), second}) {
    open(64 * kMiB);
    void* const block = take(64 * kMiB, {.stream = first});
    const Ticket work = write(block, first);
    give(block, named);
    take(64 * kMiB, {.stream = named});
    EXPECT_TRUE(named.is_none() ? device->finished(work)
                                : must(device->ordered_before(work, named.native())));
  }
}

TEST_F(UnnamedWork, IsWaitedForBeforeSleepAndBeforeThePoolGoes) {
  open(64 * kMiB);
  const Group group = must(pool->create_group());
  void* const block = take(kMiB, {.stream = first, .group = group});
  const Ticket before_sleep = write(block, first);
  must(pool->sleep(group));
  EXPECT_TRUE(device->finished(before_sleep));
  must(pool->wake(group));
  const Ticket last = write(block, first);
  pool.reset();
  EXPECT_TRUE(device->finished(last));
}

TEST_F(UnnamedWork, IsNotForgottenAmongManyHandles) {
  open(kGiB);
  void* const block = take(64 * kMiB, {.stream = first});
  for (int index = 0; index < 200; ++index) {
    const StreamRef passing = StreamRef::bare(must(device->create_stream()));
    give(take(2 * kMiB, {.stream = passing}), passing);
  }
  write(block, first);
  give(block);
  must(pool->trim());
  EXPECT_GE(held(), 64 * kMiB);
}

TEST_F(UnnamedWork, IsRefusedWhereTheDeviceCannotWaitForIt) {
  use_a_limited_device();
  const Group group = must(pool->create_group());
  void* const block = take(kMiB, {.stream = first, .group = group});
  const Ticket work = write(block, first);
  EXPECT_TRUE(fails_with(pool->deallocate(block, second), ErrorCode::kInvalidArgument, "names it"));
  EXPECT_TRUE(fails_with(pool->sleep(group), ErrorCode::kFailedPrecondition, "record_use"));

  must(pool->record_use(block, first));
  must(pool->sleep(group));
  EXPECT_TRUE(device->finished(work));
  give(block);
}

TEST_F(UnnamedWork, OfARecycledHandleComesFirstWhereStreamsCannotBeToldApart) {
  use_a_limited_device();
  const Ticket old_work = leave_pending(64 * kMiB, first);
  must(device->destroy_stream(handle));
  ASSERT_EQ(must(device->create_stream()), handle);
  take(64 * kMiB, {.stream = first});
  EXPECT_TRUE(must(device->ordered_before(old_work, handle)));
}

}  // namespace
}  // namespace snugfit::test
