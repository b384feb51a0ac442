#include <sys/mman.h>

#include <algorithm>
#include <numeric>

#include "allocator/pool/pool_fixture.hpp"

namespace snugfit::test {
namespace {

class Reallocate : public testing::Test {
 protected:
  /// A numbered block with a live one on each side, and off every page boundary.
  void* hemmed_in(std::size_t bytes, const AllocationOptions& options = {}) {
    must(pool->allocate(kPage + 256, options));
    auto* const words = static_cast<std::uint32_t*>(must(pool->allocate(bytes, options)));
    must(pool->allocate(kPage, options));
    std::iota(words, words + bytes / 4, 0);
    return words;
  }
  static bool is_numbered(const void* block, std::size_t bytes) {
    std::uint32_t next = 0;
    return std::ranges::all_of(std::span(static_cast<const std::uint32_t*>(block), bytes / 4),
                               [&](std::uint32_t word) { return word == next++; });
  }
  void TearDown() override { must(pool->check_invariants()); }

  const std::shared_ptr<HostDevice> host = must(HostDevice::create());
  std::shared_ptr<BfcAllocator> pool = make_pool(host, 64 * kMiB);
};

TEST_F(Reallocate, ALargeBlockNeedsRoomOnlyForItsGrowth) {
  void* const old = hemmed_in(40 * kMiB, {.tag = Tag("table")});
  void* const block = must(pool->reallocate(old, 50 * kMiB));
  EXPECT_NE(block, old);
  EXPECT_TRUE(is_numbered(block, 40 * kMiB));
  EXPECT_EQ(must(pool->block_info(block)).tag.name(), "table");
  EXPECT_EQ(pool->stats().peak_live_bytes, 54 * kMiB + 256);
  EXPECT_EQ(must(pool->reallocate(block, 54 * kMiB)), block) << "it has room to grow now";
  EXPECT_TRUE(refused_for(pool->reallocate(block, 200 * kMiB), OutOfMemoryCause::kTooMuchLiveData));
  EXPECT_TRUE(is_numbered(block, 40 * kMiB));
}

TEST_F(Reallocate, PagesThatWereNeverTouchedStaySo) {
  must(pool->allocate(kPage));
  void* const old = must(pool->allocate(40 * kMiB));
  must(pool->allocate(kPage));
  void* const block = must(pool->reallocate(old, 42 * kMiB));
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  std::vector<unsigned char> resident(40 * kMiB / page);
  ASSERT_EQ(mincore(block, 40 * kMiB, resident.data()), 0);
  EXPECT_EQ(std::ranges::count_if(resident, [](unsigned char flags) { return flags & 1; }), 0);
}

TEST_F(Reallocate, KeepsBytesThatTheProgramHasAdvisedTheKernelOf) {
  char* const old = static_cast<char*>(hemmed_in(40 * kMiB));
  // It splits the kernel's mapping in the middle of a page of the pool's.
  ASSERT_EQ(madvise(old - 256 + 5 * kMiB, 64 * kKiB, MADV_RANDOM), 0);
  EXPECT_TRUE(is_numbered(must(pool->reallocate(old, 44 * kMiB)), 40 * kMiB));
}

TEST_F(Reallocate, WaitsForTheBlocksStreamWhichStaysItsOwn) {
  for (const std::size_t bytes : {2 * kMiB, 32 * kMiB}) {
    pool = make_pool(host, 64 * kMiB);
    const Stream stream = must(Stream::create(host));
    void* const old = hemmed_in(bytes, {.stream = stream});
    must(host->enqueue(stream.native(),
                       [] { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }));
    must(host->fill(old, 7, bytes, stream.native()));
    char* const block = static_cast<char*>(must(pool->reallocate(old, bytes + 3 * kMiB)));
    EXPECT_EQ(std::count(block, block + bytes, 7), static_cast<std::ptrdiff_t>(bytes));

    std::atomic<bool> may_finish{false};
    must(host->enqueue(stream.native(), [&] { eventually([&] { return may_finish.load(); }); }));
    must(pool->deallocate(block));
    const std::vector<BlockInfo> blocks = must(pool->snapshot()).blocks;
    EXPECT_GT(std::ranges::count(blocks, BlockState::kPending, &BlockInfo::state), 0);
    may_finish = true;
    must(stream.synchronize());
  }
}

TEST_F(Reallocate, CopiesABlockThatFillsNoHandle) {
  pool = must(BfcAllocator::create(must(HostDevice::create({.capacity_bytes = 256 * kGiB})),
                                   {.limit = {256 * kGiB}, .largest_handle_bytes = 128 * kMiB}));
  must(pool->deallocate(must(pool->allocate(128 * kMiB))));
  EXPECT_TRUE(is_numbered(must(pool->reallocate(hemmed_in(40 * kMiB), 44 * kMiB)), 40 * kMiB));
}

TEST_F(Reallocate, GivesTheAlignmentThatIsAskedFor) {
  void* const block = must(pool->reallocate(hemmed_in(4 * kMiB), 4 * kMiB, kMiB));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block) % kMiB, 0U);
  EXPECT_TRUE(is_numbered(block, 4 * kMiB));
}

TEST_F(Reallocate, NeedsMemoryThatTheHostCanAddress) {
  const auto other = make_pool(must(SimulatedDevice::create()), kGiB);
  EXPECT_TRUE(fails_with(other->reallocate(must(other->allocate(1)), 2), ErrorCode::kUnsupported));
}

}  // namespace
}  // namespace snugfit::test
