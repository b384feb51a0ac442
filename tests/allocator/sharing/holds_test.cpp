// What an import keeps the exporter from doing, and how that ends.
#include <future>

#include "allocator/sharing/fixture.hpp"

namespace snugfit::test {
namespace {

TEST_P(CudaSharingOnEachStack, AFreedBlockGoesToNobodyOnAFullDeviceUntilTheLastImportCloses) {
  const auto allocator = make(GetParam()).top;
  const Stream work = must(Stream::create(device()));
  OtherProcess other;
  const std::size_t bytes = 20 * kMiB;
  void* const block = lend(allocator, other, bytes, {.stream = work});
  must(other.import(must(export_block(allocator, block))));
  must(allocator->deallocate(block, work));
  EXPECT_TRUE(fails_with(allocator->deallocate(block), ErrorCode::kDoubleFree, "another process"));
  EXPECT_TRUE(fails_with(allocator->resize(block, bytes), ErrorCode::kDoubleFree));
  EXPECT_TRUE(fails_with(export_block(allocator, block), ErrorCode::kDoubleFree));

  for (const std::size_t size : {3 * kMiB, 13 * kMiB}) {
    std::vector<void*> others;
    while (const Result<void*> next = allocator->allocate(size))
      write(others.emplace_back(*next), size, 2);
    EXPECT_GE(others.size(), 2u);
    for (void* each : others) must(allocator->deallocate(each));
    EXPECT_GE(held_after_a_trim(*allocator), bytes);
    EXPECT_TRUE(other.sees(1));
    other.close();
  }
  // With no pause for the exporter's thread.
  must(allocator->allocate(kLimit - 2 * kMiB));
  must(allocator->check_invariants());
}

TEST_P(CudaSharingOnEachStack, ARefusalNamesWhatImportersKeep) {
  const auto allocator = make(GetParam()).top;
  OtherProcess other;
  lend(allocator, other, kMiB);
  must(allocator->deallocate(lend(allocator, other, 40 * kMiB)));
  const Result<void*> refused = allocator->allocate(30 * kMiB);
  ASSERT_TRUE(fails_with(refused, ErrorCode::kOutOfMemory, "imported it let go: 40"));
  EXPECT_TRUE(fails_with(refused, ErrorCode::kOutOfMemory, "Advice: have the importers close"));
  EXPECT_EQ(refused.error().report()->imported_bytes, 40 * kMiB);
  other.close();
  EXPECT_EQ(allocator->allocate(kLimit - kMiB / 2).error().report()->imported_bytes, 0u);
}

TEST_P(CudaSharingOnEachStack, AKilledImporterLeavesNothingHeld) {
  const auto allocator = make(GetParam()).top;
  OtherProcess other;
  must(allocator->deallocate(lend(allocator, other, 40 * kMiB)));
  other.crash();
  must(allocator->deallocate(must(allocator->allocate(kLimit - 2 * kMiB))));
  EXPECT_EQ(held_after_a_trim(*allocator), 0u);
}

TEST_F(CudaSharing, OnlyTheNotesOfImportsThatNeverLetGoAreHeard) {
  const auto pool = make().top;
  const std::string handle = must(export_block(pool, must(pool->allocate(kMiB))));
  std::promise<std::string> heard;
  const Subscription listening =
      on_abandoned_import([&](std::string_view note) { heard.set_value(std::string(note)); });
  const std::ptrdiff_t files = open_files();
  {
    OtherProcess other;
    must(other.import(handle));
    must(other.import(handle, "abandoned"));
    must(other.import(handle, "closed"));
    other.close();
    other.crash();
  }
  std::future<std::string> note = heard.get_future();
  ASSERT_EQ(note.wait_for(std::chrono::seconds(20)), std::future_status::ready);
  EXPECT_EQ(note.get(), "abandoned");
  must(pool->trim());
  EXPECT_LE(open_files(), files + 1);  // The stand-in keeps one for the exported page.
}

TEST_F(CudaSharing, ACallbackMayWaitForALockThatIsHeldAroundTheAllocator) {
  const auto pool = make().top;
  std::mutex programs_lock;
  std::atomic<bool> was_heard = false;
  const Subscription listening = on_abandoned_import([&](std::string_view) {
    const std::lock_guard lock(programs_lock);
    was_heard = true;
  });
  OtherProcess other;
  must(other.import(must(export_block(pool, must(pool->allocate(40 * kMiB)))), "abandoned"));
  {
    const std::lock_guard lock(programs_lock);
    other.crash();
    must(pool->trim());
    EXPECT_TRUE(fails_with(pool->allocate(40 * kMiB), ErrorCode::kOutOfMemory));
  }
  EXPECT_TRUE(eventually([&] { return was_heard.load(); }));
}

TEST_F(CudaSharing, ARequestThatWouldFailGetsWhatACallbackFrees) {
  const auto pool = make().top;
  void* const block = must(pool->allocate(40 * kMiB));
  const Subscription listening = on_abandoned_import([&](std::string_view) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    must(pool->deallocate(block));
  });
  OtherProcess other;
  must(other.import(must(export_block(pool, block)), "abandoned"));
  other.crash();
  EXPECT_TRUE(pool->allocate(40 * kMiB));
}

TEST_F(CudaSharing, AnImportersForkedChildNeitherEndsItsHoldsNorProlongsThem) {
  const auto pool = make().top;
  OtherProcess other;
  for (int count = 0; count < 2; ++count) must(pool->deallocate(lend(pool, other, 4 * kMiB)));
  other.fork();
  EXPECT_EQ(held_after_a_trim(*pool), 8 * kMiB);
  other.crash();
  EXPECT_EQ(held_after_a_trim(*pool), 0u);
}

TEST_F(CudaSharing, AnExportersForkedChildFreesItsCopyAndAnswersNobody) {
  OtherProcess other;
  other.open_pool();
  const std::string handle = other.export_new(kMiB);
  const ImportedBlock block = must(ImportedBlock::open(device(), handle));
  other.fork();
  EXPECT_EQ(must(ImportedBlock::open(device(), handle)).bytes(), kMiB);
  other.crash();
  EXPECT_TRUE(fails_with(ImportedBlock::open(device(), handle), ErrorCode::kNotFound, "ended"));
}

TEST_F(CudaSharing, AnImportKeepsTheAllocatorAlive) {
  auto pool = make().top;
  const std::weak_ptr<Allocator> watched = pool;
  OtherProcess other;
  lend(pool, other, 4 * kMiB);
  pool.reset();
  EXPECT_TRUE(other.sees(1));
  EXPECT_FALSE(watched.expired());
  other.close();
  EXPECT_TRUE(eventually([&] { return watched.expired(); }));
}

TEST_F(CudaSharing, AnImportedBlockCannotShrinkAndAShrinkVoidsTheHandle) {
  const auto pool = make().top;
  OtherProcess other;
  void* const block = lend(pool, other, 8 * kMiB);
  const std::string handle = must(export_block(pool, block));
  EXPECT_TRUE(fails_with(pool->resize(block, kMiB), ErrorCode::kFailedPrecondition, "imported"));
  EXPECT_TRUE(other.sees(1));
  other.close();
  EXPECT_FALSE(pool->resize(block, 0));
  EXPECT_EQ(must(other.import(handle)), 8 * kMiB);
  other.close();
  must(pool->resize(block, 4 * kMiB));
  EXPECT_TRUE(fails_with(other.import(handle), ErrorCode::kNotFound, "shrunk"));
  EXPECT_EQ(must(other.import(must(export_block(pool, block)))), 4 * kMiB);
}

TEST_F(CudaSharing, SleepAndImportsExcludeEachOther) {
  const std::shared_ptr<BfcAllocator> pool = make().pool;
  const Group group = must(pool->create_group());
  const Group unrelated = must(pool->create_group());
  OtherProcess other;
  void* const block = lend(pool, other, 6 * kMiB, {.group = group});
  const std::string handle = must(export_block(pool, block));
  EXPECT_TRUE(fails_with(pool->check_sleep(group), ErrorCode::kFailedPrecondition, "imported"));
  EXPECT_TRUE(fails_with(pool->sleep(group), ErrorCode::kFailedPrecondition, "imported"));
  must(pool->sleep(unrelated));
  other.write(2);
  other.close();

  must(pool->sleep(group));
  EXPECT_TRUE(fails_with(other.import(handle), ErrorCode::kFailedPrecondition, "asleep"));
  EXPECT_TRUE(fails_with(export_block(pool, block), ErrorCode::kFailedPrecondition, "asleep"));
  must(pool->wake(group));
  must(other.import(handle));
  EXPECT_TRUE(other.sees(2));
}

}  // namespace
}  // namespace snugfit::test
