// What an allocator owes the process that hosts it: its addresses, its memory and its children.
#include <sys/mman.h>
#include <sys/resource.h>

#include <cstring>
#include <fstream>

#include "allocator/pool/poison.hpp"
#include "allocator/pool/pool_fixture.hpp"
#include "allocator/stack_fixture.hpp"
#include "support/child_process.hpp"

namespace snugfit::test {
namespace {

std::size_t mapped_bytes() {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

/// On top of what is mapped already, which under a sanitizer is terabytes.
void leave_addresses(std::size_t bytes) {
  const rlimit quota{mapped_bytes() + bytes, RLIM_INFINITY};
  setrlimit(RLIMIT_AS, &quota);
}

using AddressQuota = OnEachStack;
SNUGFIT_RUN_ON_EACH_STACK(AddressQuota);

TEST_P(AddressQuota, IsMostlyLeftToTheProgram) {
  for (const char* limit : {"limit=64MiB", "limit=1GiB", "limit=auto"}) {
    for (std::size_t quota = 600 * kMiB; quota < 300 * kGiB; quota += quota / 2) {
      EXPECT_TRUE(holds_in_child([&] {
        leave_addresses(quota);
        const std::size_t before = mapped_bytes();
        const auto top =
            open_on(must(HostDevice::create()), limit + std::string(",idle_time=off")).top;
        return top->allocate(kMiB) && mapped_bytes() - before < quota / 2 + 16 * kMiB;
      })) << limit
          << " under " << format_bytes(quota);
    }
  }
}

#ifndef SNUGFIT_ASAN  // Its heap aborts when it is refused.
TEST_P(AddressQuota, IsNamedWhenItIsWhatRanOut) {
  EXPECT_TRUE(holds_in_child([&] {
    const auto host = must(HostDevice::create({.capacity_bytes = 64 * kGiB}));
    leave_addresses(kGiB);
    const Result<void*> refused = open_on(host, "idle_time=off").top->allocate(2 * kGiB);
    return report_of(refused).cause == OutOfMemoryCause::kAddressSpace &&
           fails_with(refused, ErrorCode::kOutOfMemory, "ulimit -v");
  }));
}

TEST_P(AddressQuota, IsNotEatenByManyAllocatorsNorByGrowth) {
  EXPECT_TRUE(holds_in_child([&] {
    const auto host = must(HostDevice::create({.capacity_bytes = 64 * kGiB}));
    leave_addresses(4 * kGiB);
    const std::size_t before = mapped_bytes();
    std::vector<AllocatorStack> stacks;
    for (int count = 0; count < 20; ++count)
      stacks.push_back(open_on(host, "limit=64MiB,idle_time=off"));
    const std::size_t taken = mapped_bytes() - before;
    const auto large = open_on(host, "idle_time=off").top;
    return taken < 2 * kGiB + 16 * kMiB && large->allocate(520 * kMiB) &&
           large->stats().held_bytes < 800 * kMiB;
  }));
}
#endif

TEST(AddressQuotaOfAPool, StillGivesPagesInProportionToASmallLimit) {
  EXPECT_TRUE(holds_in_child([] {
    leave_addresses(64 * kGiB);
    const std::size_t before = mapped_bytes();
    const auto pool = make_pool(must(HostDevice::create()), 64 * kMiB);
    return pool->mode() == PoolMode::kPages && mapped_bytes() - before < 2 * kGiB;
  }));
}

#ifndef SNUGFIT_ASAN  // Its heap has the copies, and keeps what is freed.
TEST(SavedCopies, GoWithTheirBlocks) {
  const auto pool = must(open_allocator("device=host,limit=256MiB,idle_time=off")).pool;
  const Group group = must(pool->create_group());
  const std::vector<void*> blocks = allocate_many(*pool, 20, 5 * kMiB, {.group = group});
  for (void* const block : blocks) std::memset(block, 7, 5 * kMiB);
  must(pool->sleep(group));
  const std::size_t asleep = mapped_bytes();
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    if (index != 9) must(pool->deallocate(blocks[index]));
  }
  EXPECT_GE(asleep - mapped_bytes(), 90 * kMiB);
  must(pool->wake(group));
  EXPECT_EQ(std::string(static_cast<char*>(blocks[9]), 5 * kMiB), std::string(5 * kMiB, 7));
  must(pool->check_invariants());
}
#endif

TEST(ForkedChild, OfAGuardFindsNoWriteInAFillThatItsParentHadQueued) {
  const AllocatorStack stack = must(open_allocator("device=host,guard=on"));
  const Stream stream = must(Stream::create(stack.top->device()));
  void* const block = must(stack.top->allocate(kMiB, {.stream = stream}));
  std::memset(block, 1, kMiB);
  const Stall stall(static_cast<HostDevice&>(*stack.top->device()), stream.native());
  must(stack.top->deallocate(block, stream));
  EXPECT_TRUE(holds_in_child([&] { return must(stack.guard->check()).empty(); }));
}

TEST(ForkedChild, OfAThreadEndsWhenThatThreadDoes) {
  const auto pool = must(open_allocator("device=host")).pool;
  pid_t child = 0;
  std::thread([&] {
    child = fork();
    if (child != 0) return;
    alarm(60);
    std::atexit([] { _exit(0); });
    must(pool->allocate(kMiB));
  }).join();
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

#ifndef __SANITIZE_THREAD__  // The child starts a thread for its release policy.
TEST(ForkedChild, HasAWholeGroupWhateverSleepWakeAndReleaseWereDoing) {
  const auto pool = must(open_allocator("device=host,limit=64MiB,idle_time=1ms")).pool;
  const Group group = must(pool->create_group());
  auto* const bytes = static_cast<char*>(must(pool->allocate(4 * kPage, {.group = group})));
  std::memset(bytes, 7, 4 * kPage);
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      must(pool->sleep(group));
      must(pool->deallocate(must(pool->allocate(60 * kMiB))));
      std::this_thread::sleep_for(std::chrono::milliseconds(3));
      must(pool->wake(group));
    }
  });
  for (int child = 0; child < 20; ++child) {
    std::this_thread::sleep_for(std::chrono::milliseconds(child % 5));
    ASSERT_TRUE(holds_in_child([&] {
      // The other thread's block may be live for good.
      pool->budget()->set_limit(128 * kMiB);
      must(pool->wake(group));
      must(pool->check_invariants());
      return std::count(bytes, bytes + 4 * kPage, 7) == 4 * kPage;
    }));
  }
}
#endif

}  // namespace
}  // namespace snugfit::test
