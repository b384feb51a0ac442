#include <cstring>
#include <future>

#include "allocator/stack_fixture.hpp"

namespace snugfit::test {
namespace {

using Resizing = OnEachStack;
SNUGFIT_RUN_ON_EACH_STACK(Resizing);

TEST_P(Resizing, ReallocateKeepsTheBytesAndARemnantPinsLittle) {
  const auto allocator = open_on(must(HostDevice::create()), "limit=64MiB").top;
  void* block = must(allocator->reallocate(nullptr, 100));
  std::memset(block, 'r', 100);
  for (const std::size_t bytes : {20 * kMiB, std::size_t{100}, 48 * kMiB}) {
    block = must(allocator->reallocate(block, bytes));
    EXPECT_EQ(std::string_view(static_cast<char*>(block), 100), std::string(100, 'r'));
    EXPECT_EQ(allocator->stats().live_bytes, bytes);
  }
  EXPECT_TRUE(fails_with(allocator->reallocate(block, 0), ErrorCode::kInvalidArgument));
  EXPECT_TRUE(fails_with(allocator->reallocate(block, 80 * kMiB), ErrorCode::kOutOfMemory));
  must(allocator->deallocate(block));
  EXPECT_FALSE(allocator->reallocate(block, 1));
}

class GuardedResizing : public testing::Test {
 protected:
  std::vector<std::pair<GuardFault, std::ptrdiff_t>> findings() const {
    std::vector<std::pair<GuardFault, std::ptrdiff_t>> found;
    for (const GuardFinding& each : must(guard->check()))
      found.emplace_back(each.fault, each.offset);
    return found;
  }
  using Findings = std::vector<std::pair<GuardFault, std::ptrdiff_t>>;

  const std::shared_ptr<HostDevice> host = must(HostDevice::create());
  const std::shared_ptr<GuardAllocator> guard =
      must(GuardAllocator::create(must(BfcAllocator::create(host, {.limit = {16 * kMiB}})),
                                  {.on_finding = [](const GuardFinding&) {}}));
};

TEST_F(GuardedResizing, TheRedZoneFollowsTheEnd) {
  auto* const bytes =
      static_cast<unsigned char*>(must(guard->allocate(0, {.max_bytes = 8 * kMiB})));
  EXPECT_EQ(must(guard->block_info(bytes)).max_bytes, 8 * kMiB);
  for (const std::ptrdiff_t size : {1000, 8 << 20, 10, 0}) {
    must(guard->resize(bytes, static_cast<std::size_t>(size)));
    if (size >= 1000) {
      EXPECT_EQ(bytes[size - 1], 0xff) << "new bytes read as NaN";
    }
    std::memset(bytes, 0, static_cast<std::size_t>(size));
    EXPECT_EQ(findings(), Findings());
    bytes[size] = 0;
    EXPECT_EQ(findings(), (Findings{{GuardFault::kOverrun, size}}));
  }
  EXPECT_TRUE(fails_with(guard->resize(bytes, 8 * kMiB + 1), ErrorCode::kPastMaxBytes));
}

TEST_F(GuardedResizing, AnOverrunIsFoundBeforeAGrowthCoversIt) {
  auto* const bytes = static_cast<char*>(must(guard->allocate(100, {.max_bytes = kMiB})));
  bytes[100] = 0;
  must(guard->resize(bytes, 200));
  EXPECT_EQ(findings(), (Findings{{GuardFault::kOverrun, 100}}));
}

TEST_F(GuardedResizing, WorkQueuedBeforeAShrinkIsNoOverrun) {
  const Stream stream = must(Stream::create(host));
  auto* const bytes = static_cast<char*>(must(guard->allocate(4 * kMiB, {.stream = stream})));
  std::promise<void> gate;
  must(host->enqueue(stream.native(), [&] { gate.get_future().wait(); }));
  must(host->fill(bytes, 1, 4 * kMiB, stream.native()));
  must(guard->resize(bytes, 1000, {.stream = stream}));
  EXPECT_EQ(findings(), Findings());
  gate.set_value();
  must(stream.synchronize());
  EXPECT_EQ(findings(), Findings());
  bytes[1000] = 0;
  EXPECT_EQ(findings(), (Findings{{GuardFault::kOverrun, 1000}}));
}

TEST_F(GuardedResizing, AGrowthGetsTheQuarantine) {
  void* const cache = must(guard->allocate(kMiB, {.max_bytes = 16 * kMiB}));
  must(guard->deallocate(must(guard->allocate(12 * kMiB))));
  must(guard->resize(cache, 15 * kMiB));
  const Status refused = guard->resize(cache, 16 * kMiB);
  EXPECT_EQ(report_of(refused).live_bytes, 15 * kMiB);
}

}  // namespace
}  // namespace snugfit::test
