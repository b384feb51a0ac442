#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <future>
#include <thread>

#include "allocator/pool/poison.hpp"
#include "snugfit/config.hpp"
#include "support/child_process.hpp"
#include "support/devices.hpp"
#include "support/forwarding_device.hpp"

namespace snugfit::test {
namespace {

/// Host memory behind addresses that fault if the host follows them.
class OpaqueDevice : public ForwardingDevice {
 public:
  explicit OpaqueDevice(const std::shared_ptr<Device>& host)
      : ForwardingDevice(host, {.name = "opaque", .has_copies = true, .has_streams = true}) {}

  Status copy(void* to, const void* from, std::size_t bytes, CopyKind kind,
              std::optional<NativeStream> stream) override {
    return inner_->copy(kind == CopyKind::kDeviceToHost ? to : flipped(to),
                        kind == CopyKind::kHostToDevice ? from : flipped(from), bytes, kind,
                        stream);
  }
  Status fill(void* to, std::uint8_t value, std::size_t bytes,
              std::optional<NativeStream> stream) override {
    return inner_->fill(flipped(to), value, bytes, stream);
  }

 private:
  static void* flipped(const void* address) {
    return detail::to_pointer(detail::to_address(address) ^ (detail::Address{1} << 55));
  }
  Result<void*> do_allocate(std::size_t bytes) override {
    return flipped(must(inner_->allocate(bytes)));
  }
  Status do_deallocate(void* at, std::size_t bytes) override {
    return inner_->deallocate(flipped(at), bytes);
  }
};

class GuardTest : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override { open(""); }

  void open(std::string_view options) {
    Config config = must(parse_config(options, must(parse_config("guard=on,limit=64MiB"))));
    config.guard_options.on_finding = [this](const GuardFinding& found) { heard.push_back(found); };
    stack = must(make_allocator(config, device));
    guard = stack.guard.get();
  }

  void* allocate(std::size_t bytes, const StreamRef& on = {}) {
    return must(guard->allocate(bytes, {.stream = on, .tag = Tag("decoder")}));
  }
  void write(void* block, std::ptrdiff_t offset, std::optional<NativeStream> on = {}) {
    must(device->fill(advanced(block, static_cast<std::size_t>(offset)), 0, 1, on));
  }
  template <typename T>
  T read(void* block) {
    T value{};
    must(device->copy(&value, block, sizeof value, CopyKind::kDeviceToHost, std::nullopt));
    return value;
  }

  testing::AssertionResult finds(GuardFault fault, std::ptrdiff_t offset) {
    const std::vector<GuardFinding> found = must(guard->check());
    if (found.size() != 1) return testing::AssertionFailure() << found.size() << " findings";
    const std::string& message = found[0].message;
    const bool right = found[0].fault == fault && found[0].offset == offset &&
                       message.find("'decoder'") != message.npos &&
                       message.ends_with("offset " + std::to_string(offset)) &&
                       heard.back().message == message;
    return testing::AssertionResult(right) << message;
  }

  std::vector<GuardFinding> heard;
  std::shared_ptr<HostDevice> host = must(HostDevice::create());
  std::shared_ptr<Device> device =
      GetParam() ? std::make_shared<OpaqueDevice>(host) : std::shared_ptr<Device>(host);
  Stream stream = must(Stream::create(device));
  AllocatorStack stack;
  GuardAllocator* guard = nullptr;
};

INSTANTIATE_TEST_SUITE_P(, GuardTest, testing::Bool(),
                         [](const auto& test) { return test.param ? "Opaque" : "Host"; });

TEST_P(GuardTest, ReportsAnOverrunAndAWriteAfterFreeWithTheirOwner) {
  void* const block = allocate(1000);
  write(block, 999);
  write(block, 1000);
  EXPECT_TRUE(fails_with(guard->deallocate(block), ErrorCode::kCorruption,
                         "past the end of block 1 ('decoder', 1000 bytes"));
  EXPECT_EQ(guard->stats().live_blocks, 0U);
  EXPECT_TRUE(finds(GuardFault::kOverrun, 1000));

  EXPECT_NE(allocate(1000), block);
  write(block, 17);
  EXPECT_TRUE(finds(GuardFault::kWriteAfterFree, 17));
  EXPECT_TRUE(must(guard->check()).empty());
}

TEST_P(GuardTest, FindsAnUnderrunOfALiveBlock) {
  write(allocate(64), -3);
  EXPECT_TRUE(finds(GuardFault::kUnderrun, -3));
}

TEST_P(GuardTest, FillsWithNanOnAllocationAndOnFree) {
  void* const block = allocate(64);
  EXPECT_TRUE(std::isnan(read<float>(block)));
  must(device->fill(block, 0, 64, std::nullopt));
  must(guard->deallocate(block));
  EXPECT_TRUE(std::isnan(read<double>(block)));
}

TEST_P(GuardTest, InspectsABlockAsItLeavesTheQuarantine) {
  open("quarantine=1MiB");
  void* const block = allocate(3 * kMiB);
  must(guard->deallocate(block));
  write(block, 3 * kMiB - 1);
  must(guard->deallocate(allocate(kMiB / 2)));
  EXPECT_TRUE(heard.empty());
  must(guard->deallocate(allocate(kMiB / 2)));
  EXPECT_EQ(heard.size(), 1U);
  EXPECT_TRUE(finds(GuardFault::kWriteAfterFree, 3 * kMiB - 1));
}

TEST_P(GuardTest, JudgesQueuedWorkByItsPlaceInTheStream) {
  void* const block = allocate(1000, stream);
  const Stall stall(*host, stream.native());
  write(block, 5, stream.native());
  must(guard->deallocate(block, stream));
  write(block, 9, stream.native());
  stall.resume();
  must(stream.synchronize());
  EXPECT_TRUE(finds(GuardFault::kWriteAfterFree, 9));
}

TEST_P(GuardTest, FindsAnOverrunThatIsStillQueuedAtTheFree) {
  void* const block = allocate(1000, stream);
  const Stall stall(*host, stream.native());
  write(block, 1001, stream.native());
  must(guard->deallocate(block));
  stall.resume();
  EXPECT_TRUE(finds(GuardFault::kOverrun, 1001));
}

TEST_P(GuardTest, TellsADeclaredStreamFromAForgottenOne) {
  const Stream side = must(Stream::create(device));
  void* const declared = allocate(1000, stream);
  void* const forgotten = allocate(1000, stream);
  const Stall stall(*host, side.native());
  write(declared, 1, side.native());
  write(forgotten, 2, side.native());
  must(guard->record_use(declared, side));
  must(guard->deallocate(declared, stream));
  must(guard->deallocate(forgotten, stream));
  stall.resume();
  EXPECT_TRUE(finds(GuardFault::kWriteAfterFree, 2));
}

TEST_P(GuardTest, NamesPendingFreesWhenItMayNotWait) {
  void* const block = allocate(40 * kMiB, stream);
  const Stall stall(*host, stream.native());
  must(guard->deallocate(block));
  EXPECT_TRUE(fails_with(guard->allocate(40 * kMiB, {.allow_host_wait = false}),
                         ErrorCode::kOutOfMemory, "pending frees"));
}

TEST_P(GuardTest, NamesItsRedZonesWhenOnlyTheyDoNotFit) {
  open("red_zone=8MiB,preallocate=on");
  for (int count = 0; count < 3; ++count) allocate(1000);
  EXPECT_TRUE(fails_with(guard->allocate(1000), ErrorCode::kOutOfMemory,
                         "64.00 MiB in 4 blocks: (the guard's red zones)"));
  EXPECT_FALSE(fails_with(guard->allocate(kGiB), ErrorCode::kOutOfMemory, "red zones"));
}

TEST_P(GuardTest, KeepsItsQuarantineWhenAnotherPoolMeetsItsOwnLimit) {
  void* const block = allocate(1000);
  must(guard->deallocate(block));
  const auto other = must(BfcAllocator::create(device, {.limit = {8 * kMiB}}));
  must(other->allocate(6 * kMiB));
  EXPECT_FALSE(other->allocate(6 * kMiB));
  EXPECT_EQ(stack.pool->stats().live_blocks, 1U);
}

TEST_P(GuardTest, EmptiesItsQuarantineForItsOwnPoolWithoutTrimmingIt) {
  must(guard->deallocate(allocate(40 * kMiB)));
  const std::uint64_t calls = guard->stats().driver_calls;
  for (int step = 0; step < 3; ++step) must(guard->deallocate(allocate(40 * kMiB)));
  EXPECT_EQ(guard->stats().driver_calls, calls);
}

TEST_P(GuardTest, ReportsLeaksAndGivesTheirMemoryBack) {
  allocate(10);
  allocate(2000);
  EXPECT_EQ(must(guard->leaks()).size(), 2U);
  stack.top = stack.guard = nullptr;
  ASSERT_EQ(heard.size(), 2U);
  EXPECT_TRUE(heard[0].message.starts_with("leak of block 2 ('decoder', 2000 bytes at 0x"));
  EXPECT_EQ(stack.pool->stats().live_blocks, 0U);
}

TEST_P(GuardTest, LeavesAShareableBlockAtTheStartOfItsAllocation) {
  void* const block = must(guard->allocate(100, {.tag = Tag("decoder"), .shareable = true}));
  EXPECT_TRUE(stack.pool->block_info(block));
  write(block, 100);
  EXPECT_TRUE(finds(GuardFault::kOverrun, 100));
}

TEST_P(GuardTest, HandsBlocksToThePoolDuringACapture) {
  void* const older = allocate(1000, stream);
  const Group graph = must(stack.pool->create_group());
  must(stack.pool->begin_capture(graph, stream));
  void* const captured = allocate(1000, stream);
  EXPECT_EQ(must(stack.pool->block_info(captured)).group, graph);
  must(guard->deallocate(captured, stream));
  must(guard->deallocate(older, stream));
  EXPECT_EQ(stack.pool->stats().live_blocks, 0U);
  EXPECT_TRUE(fails_with(guard->check(), ErrorCode::kCapturing));
  must(stack.pool->end_capture(graph));
  EXPECT_TRUE(must(guard->check()).empty());
}

TEST(Guard, DoesNotTouchASleepingGroup) {
  const AllocatorStack stack = must(make_allocator(must(parse_config("guard=on"))));
  const Group group = must(stack.pool->create_group());
  void* const block = must(stack.top->allocate(kMiB, {.group = group}));
  must(stack.pool->sleep(group, SleepMode::kDiscardContents));
  EXPECT_TRUE(must(stack.guard->check()).empty());
  must(stack.top->deallocate(block));
}

TEST(Guard, WaitsForPendingFreesBesideASleepingGroup) {
  const auto device = must(HostDevice::create());
  const auto stack = must(make_allocator(must(parse_config("guard=on,limit=16MiB")), device));
  const Group group = must(stack.pool->create_group());
  void* const asleep = must(stack.top->allocate(12 * kMiB, {.group = group}));
  must(stack.pool->sleep(group, SleepMode::kDiscardContents));
  const Stream stream = must(Stream::create(device));
  void* const block = must(stack.top->allocate(12 * kMiB, {.stream = stream}));
  must(device->enqueue(stream.native(), [] { usleep(30'000); }));
  must(stack.top->deallocate(block));
  must(stack.top->deallocate(must(stack.top->allocate(12 * kMiB))));
  must(stack.top->deallocate(asleep));
}

TEST(Guard, PrintsTagsAsTextAndAScreenOfLeaksAtMost) {
  AllocatorStack stack = must(make_allocator(must(parse_config("device=simulated,guard=on"))));
  EXPECT_FALSE(stack.guard->checks_bytes());
  for (int count = 0; count < 25; ++count) must(stack.top->allocate(8, {.tag = Tag("\x1b[2J")}));
  testing::internal::CaptureStderr();
  stack = {};
  const std::string printed = testing::internal::GetCapturedStderr();
  EXPECT_TRUE(printed.starts_with("snugfit guard: leak of block 1 ('\\x1b[2J'")) << printed;
  EXPECT_TRUE(printed.ends_with("and 5 more leaks\n")) << printed;
}

TEST(Guard, ACheckWaitsUntilAnotherThreadHasLoggedWhatItFound) {
  using namespace std::chrono_literals;
  // Whoever logs to this pipe hangs until it is read.
  const std::string log = testing::TempDir() + "damage-" + std::to_string(getpid());
  ASSERT_EQ(mkfifo(log.c_str(), 0600), 0);
  setenv("SNUGFIT_DAMAGE_LOG", log.c_str(), 1);
  const AllocatorStack stack = must(make_allocator(must(parse_config("guard=on"))));
  void* const block = must(stack.top->allocate(1000));
  static_cast<char*>(block)[1000] = 0;

  const auto freeing = std::async(std::launch::async, [&] { return stack.top->deallocate(block); });
  while (stack.top->stats().live_blocks != 0) std::this_thread::yield();
  std::this_thread::sleep_for(50ms);
  // Neither a fork nor its child waits for that thread.
  EXPECT_TRUE(holds_in_child([&] {
    unsetenv("SNUGFIT_DAMAGE_LOG");
    return must(stack.guard->check()).size() == 1;
  }));
  auto checking = std::async(std::launch::async, [&] { return must(stack.guard->check()); });
  EXPECT_EQ(checking.wait_for(100ms), std::future_status::timeout);

  pid_t logged = 0;
  std::ifstream(log) >> logged;
  EXPECT_EQ(logged, getpid());
  EXPECT_EQ(checking.get().size(), 1U);
  freeing.wait();
  unsetenv("SNUGFIT_DAMAGE_LOG");
  unlink(log.c_str());
}

#ifdef SNUGFIT_ASAN
TEST(AddressSanitizer, SeesTheTrueBoundsOfHostBlocks) {
  for (const char* const options : {"mode=pages", "mode=regions", "allocator=direct"}) {
    SCOPED_TRACE(options);
    const auto allocator = must(make_allocator(must(parse_config(options)))).top;
    void* const kept = must(allocator->allocate(1000));
    void* const freed = must(allocator->allocate(1000));
    EXPECT_EQ(__asan_region_is_poisoned(freed, 1000), nullptr);
    must(allocator->deallocate(freed));
    EXPECT_EQ(__asan_region_is_poisoned(kept, 1001), advanced(kept, 1000));
    EXPECT_TRUE(__asan_address_is_poisoned(freed));
    EXPECT_TRUE(__asan_address_is_poisoned(advanced(freed, 999)));
  }
}

TEST(AddressSanitizer, AllowsQueuedWorkOnABlockFreedInStreamOrder) {
  const auto host = must(HostDevice::create());
  const auto pool = must(BfcAllocator::create(host));
  const Stream stream = must(Stream::create(host));
  void* const block = must(pool->allocate(1000, {.stream = stream}));
  const Stall stall(*host, stream.native());
  must(pool->deallocate(block, stream));
  EXPECT_EQ(__asan_region_is_poisoned(block, 1000), nullptr);
}
#endif

}  // namespace
}  // namespace snugfit::test
