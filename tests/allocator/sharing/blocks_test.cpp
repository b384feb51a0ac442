// Each kind of block arrives whole, and is the same memory in both processes.
#include <fstream>
#include <future>

#include "allocator/sharing/fixture.hpp"

namespace snugfit::test {
namespace {

INSTANTIATE_TEST_SUITE_P(, CudaSharingOnEachStack,
                         testing::Values("mode=pages", "mode=regions", "allocator=direct",
                                         "guard=on"));

TEST_P(CudaSharingOnEachStack, BothProcessesSeeEachOthersWritesAndNeighboursStayAsTheyWere) {
  const auto allocator = make(GetParam()).top;
  OtherProcess other;
  // The largest needs more pieces than one answer holds.
  for (const std::size_t bytes : {std::size_t{1}, std::size_t{1000}, 3 * kMiB + 5, 37 * kMiB}) {
    SCOPED_TRACE(bytes);
    const std::size_t beside = std::min(bytes, kMiB + kKiB);
    void* const before = must(allocator->allocate(beside));
    void* const block = lend(allocator, other, bytes);
    void* const after = must(allocator->allocate(beside));
    write(before, beside, 8);
    write(after, beside, 9);

    EXPECT_TRUE(other.sees(1));
    other.write(2);
    EXPECT_TRUE(sees(block, bytes, 2));
    write(block, bytes, 3);
    EXPECT_TRUE(other.sees(3));
    EXPECT_TRUE(sees(before, beside, 8) && sees(after, beside, 9));
    other.close();
    for (void* each : {before, block, after}) must(allocator->deallocate(each));
    EXPECT_EQ(held_after_a_trim(*allocator), 0u);
  }
}

TEST_P(CudaSharingOnEachStack, ImportsThatShareMemoryCloseOneByOneAndLeaveNoFileOpen) {
  OtherProcess other;
  other.open_pool(std::string("limit=64MiB,") + GetParam());
  const std::string first = other.export_new(kKiB);
  const std::string second = other.export_new(kKiB);
  must(must(ImportedBlock::open(device(), first)).close());  // The driver may keep files from here.
  const std::ptrdiff_t files = open_files();

  std::vector<ImportedBlock> imports;
  for (const std::string& handle : {first, second, first, " " + second + "\n"})
    imports.push_back(must(ImportedBlock::open(device(), handle)));
  other.free();
  other.free();
  while (!imports.empty()) {
    EXPECT_GT(other.held_after_a_trim(), 0u);
    for (const ImportedBlock& each : imports) EXPECT_TRUE(sees(each.address(), each.bytes(), 1));
    imports.erase(imports.begin());
  }
  EXPECT_EQ(other.held_after_a_trim(), 0u);
  EXPECT_EQ(open_files(), files);
}

TEST_F(CudaSharing,
       ABlockInAViewOfAFullPoolArrivesInOrderAndStaysWhileTheRestIsStitchedAndTrimmed) {
  const auto pool = make().top;
  constexpr std::size_t kEach = 2 * kMiB;
  std::vector<void*> blocks(kLimit / kEach);
  for (void*& block : blocks) block = must(pool->allocate(kEach));
  for (std::size_t index = 0; index < blocks.size(); index += 2)
    must(pool->deallocate(blocks[index]));

  OtherProcess other;
  const std::size_t bytes = kLimit / 4 + kKiB;
  char* const stitched = static_cast<char*>(lend(pool, other, bytes));
  ASSERT_TRUE(std::ranges::any_of(must(pool->snapshot()).aliases, [&](const AliasInfo& alias) {
    const char* const begin = static_cast<char*>(alias.address);
    return begin <= stitched && stitched < begin + alias.bytes;
  }));
  other.write(2);
  EXPECT_TRUE(sees(stitched, bytes, 2));

  must(pool->deallocate(stitched));
  for (std::size_t index = 1; index < blocks.size(); index += 2)
    must(pool->deallocate(blocks[index]));
  for (int round = 0; round < 2; ++round) {
    const std::size_t rest = kLimit - kLimit / 4 - kEach;
    void* const block = must(pool->allocate(rest));
    write(block, rest, 3);
    must(pool->deallocate(block));
    EXPECT_EQ(held_after_a_trim(*pool), kLimit - rest);
    EXPECT_TRUE(other.sees(2));
  }
  other.close();
  EXPECT_EQ(held_after_a_trim(*pool), 0u);
  must(pool->check_invariants());
}

TEST_F(CudaSharing, AShareableBlockOfAPagedPoolIsSharedToo) {
  const auto pool = make().top;
  OtherProcess other;
  void* const block = lend(pool, other, 5 * kMiB, {.shareable = true});
  other.write(2);
  EXPECT_TRUE(sees(block, 5 * kMiB, 2));
  must(pool->deallocate(block));
  EXPECT_GE(held_after_a_trim(*pool), 5 * kMiB);
  other.close();
  EXPECT_EQ(held_after_a_trim(*pool), 0u);
}

TEST_F(CudaSharing, ARecordingHasTheFreeWhereItTookEffect) {
  const std::string path = testing::TempDir() + "shared-" + std::to_string(getpid()) + ".csv";
  const AllocatorStack stack = make("guard=on,trace=" + path);
  const auto frees = [&] {
    must(stack.recorder->flush());
    std::ifstream rows(path);
    int count = 0;
    for (std::string row; std::getline(rows, row);) count += row.starts_with("free") ? 1 : 0;
    return count;
  };
  OtherProcess other;
  must(stack.top->deallocate(lend(stack.top, other, 3 * kMiB)));
  EXPECT_TRUE(other.sees(1));
  EXPECT_EQ(frees(), 0);
  other.close();
  EXPECT_EQ(held_after_a_trim(*stack.top), 0u);
  EXPECT_EQ(frees(), 1);
  std::filesystem::remove(path);
}

TEST_F(CudaSharing, ABlockGrowsUnderItsImportAndANewHandleCoversTheRest) {
  const auto pool = make().top;
  OtherProcess other;
  void* const block = lend(pool, other, 3 * kMiB, {.max_bytes = kLimit});
  const std::string before = must(export_block(pool, block));
  EXPECT_EQ(must(export_block(pool, block)), before);
  must(pool->resize(block, 9 * kMiB));
  write(block, 9 * kMiB, 2);
  EXPECT_TRUE(other.sees(2));
  EXPECT_EQ(must(other.import(must(export_block(pool, block)))), 9 * kMiB);
  EXPECT_TRUE(other.sees(2));
  EXPECT_EQ(must(other.import(before)), 3 * kMiB);
}

TEST_F(CudaSharing, AProcessMayImportItsOwnMappedBlockButNotAPlainOne) {
  const auto pool = make().top;
  void* const block = must(pool->allocate(3 * kMiB));
  const ImportedBlock again = must(ImportedBlock::open(device(), must(export_block(pool, block))));
  write(block, 3 * kMiB, 1);
  EXPECT_TRUE(sees(again.address(), again.bytes(), 1));

  const std::string plain = must(export_block(pool, must(pool->allocate(1, {.shareable = true}))));
  EXPECT_TRUE(
      fails_with(ImportedBlock::open(device(), plain), ErrorCode::kUnsupported, "another process"));
}

TEST_F(CudaSharing, ThreadsExportImportAndFreeAtOnce) {
  const auto pool = make().top;
  const auto work = [&](std::uint64_t seed) {
    for (int round = 0; round < 20; ++round) {
      void* const block = must(pool->allocate(64 * kKiB));
      write(block, 64 * kKiB, seed);
      const auto imported = must(ImportedBlock::open(device(), must(export_block(pool, block))));
      must(pool->deallocate(block));
      must(pool->trim());
      EXPECT_TRUE(sees(imported.address(), imported.bytes(), seed));
    }
  };
  std::vector<std::future<void>> threads;
  for (std::uint64_t seed = 1; seed <= 4; ++seed)
    threads.push_back(std::async(std::launch::async, work, seed));
  for (std::future<void>& thread : threads) thread.get();
  EXPECT_EQ(held_after_a_trim(*pool), 0u);
}

}  // namespace
}  // namespace snugfit::test
