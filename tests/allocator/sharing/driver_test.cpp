// What only the stand-in can show: queued work, captures, other GPUs, and calls that fail.
#include <fcntl.h>
#include <sys/resource.h>

#include "allocator/sharing/fixture.hpp"
#include "core/descriptor.hpp"
#include "core/status.hpp"

namespace snugfit::test {
namespace {

TEST_F(CudaSharing, AHandleNamesItsGpuWhateverOrdinalEachProcessHasForIt) {
  OtherProcess other({"CUDA_STAND_IN_FIRST_GPU=1"});
  other.open_pool();
  const std::string handle = other.export_new(kMiB);
  EXPECT_TRUE(fails_with(ImportedBlock::open(device(), handle), ErrorCode::kInvalidArgument,
                         "another device"));
  const auto second = open(1);
  const ImportedBlock block = must(ImportedBlock::open(second, handle));
  EXPECT_TRUE(has_pattern(*second, block.address(), kMiB, 1));
}

TEST_F(CudaSharing, ThePeerFindsTheStandInOnAMachineWithALibraryPath) {
  setenv("LD_LIBRARY_PATH", "/no/such/folder", /*overwrite=*/0);
  OtherProcess other;
  other.open_pool();
  const ImportedBlock block = must(ImportedBlock::open(device(), other.export_new(kMiB)));
  EXPECT_TRUE(sees(block.address(), kMiB, 1));
}

TEST_F(CudaSharing, AFullGpuStillImports) {
  stand_in::reset({.memory_bytes = kLimit});
  const auto full = make().top;
  must(full->allocate(kLimit));
  OtherProcess other;
  other.open_pool();
  const ImportedBlock block = must(ImportedBlock::open(device(), other.export_new(kBlock)));
  EXPECT_TRUE(sees(block.address(), kBlock, 1));
  EXPECT_EQ(full->stats().held_bytes, kLimit);
}

TEST_F(CudaSharing, AnExportWaitsForQueuedWorkUnlessToldNotToAndSoDoesAClose) {
  const auto pool = make().top;
  const Stream work = stream();
  void* const block = must(pool->allocate(kMiB, {.stream = work}));
  slow_fill(block, 1, kMiB, native(work));
  const std::string handle = must(export_block(pool, block, {.wait = false}));
  EXPECT_EQ(stand_in::queued_work(), 1u);
  must(export_block(pool, block));
  EXPECT_EQ(stand_in::queued_work(), 0u);

  ImportedBlock imported = must(ImportedBlock::open(device(), handle));
  slow_fill(imported.address(), 2, kMiB, native(work));
  must(imported.close());
  EXPECT_EQ(stand_in::queued_work(), 0u);
  EXPECT_TRUE(holds(block, 2, kMiB));
}

TEST_P(CudaSharingOnEachStack, AFreeThatWasPutOffStillWaitsForTheStreamThatItNamed) {
  const auto allocator = make(GetParam()).top;
  const Stream late = stream();
  const Stream next = stream();
  OtherProcess other;
  const std::size_t bytes = 40 * kMiB;
  void* const block = lend(allocator, other, bytes);
  slow_fill(block, 1, kMiB, native(late));
  must(allocator->deallocate(block, late));
  other.close();
  void* const reused = must(allocator->allocate(bytes, {.stream = next}));
  EXPECT_TRUE(keeps_new_bytes(reused, kMiB, native(next)));
}

TEST_P(CudaSharingOnEachStack, AGraphKeepsABlockThatWasFreedInItsCaptureAndClosedAfterIt) {
  const AllocatorStack stack = make(GetParam());
  const Stream captured = stream();
  const InContext in(*device());
  OtherProcess other;
  const std::size_t bytes = 40 * kMiB;
  for (const bool is_announced : {false, true}) {
    if (is_announced && !stack.pool) continue;
    SCOPED_TRACE(is_announced);
    void* const block = lend(stack.top, other, bytes, {.stream = captured});
    const Group group = is_announced ? must(stack.pool->create_group()) : Group{};
    if (is_announced) must(stack.pool->begin_capture(group, captured));
    ok(cuStreamBeginCapture(native(captured), CU_STREAM_CAPTURE_MODE_GLOBAL));
    must(device()->fill(block, 7, kMiB, native(captured)));
    must(stack.top->deallocate(block));
    CUgraphExec graph = stand_in::end_capture(native(captured));
    if (is_announced) must(stack.pool->end_capture(group));
    other.close();

    EXPECT_TRUE(fails_with(stack.top->allocate(bytes), ErrorCode::kOutOfMemory));
    ok(cuGraphLaunch(graph, native(captured)));
    must(captured.synchronize());
    ok(cuGraphExecDestroy(graph));
    if (is_announced) must(stack.pool->release_group(group, captured));
    EXPECT_TRUE(eventually([&] { return held_after_a_trim(*stack.top) == 0; }));
    must(stack.top->check_invariants());
  }
}

TEST_P(CudaSharingOnEachStack, AGraphDoesNotKeepABlockThatWasFreedBeforeItsCaptureAndClosedInIt) {
  const AllocatorStack stack = make(GetParam());
  const Stream captured = stream();
  const InContext in(*device());
  OtherProcess other;
  const std::size_t bytes = 40 * kMiB;
  for (const bool is_announced : {false, true}) {
    if (is_announced && !stack.pool) continue;
    SCOPED_TRACE(is_announced);
    void* const block = lend(stack.top, other, bytes, {.stream = captured});
    must(stack.top->deallocate(block, captured));
    const Group group = is_announced ? must(stack.pool->create_group()) : Group{};
    if (is_announced) must(stack.pool->begin_capture(group, captured));
    ok(cuStreamBeginCapture(native(captured), CU_STREAM_CAPTURE_MODE_GLOBAL));
    void* const graphs_own = must(stack.top->allocate(kKiB, {.stream = captured}));
    other.close();
    EXPECT_TRUE(eventually([&] { return stack.top->stats().live_bytes < bytes; }));
    must(stack.top->deallocate(graphs_own, captured));
    CUgraphExec graph = stand_in::end_capture(native(captured));
    if (is_announced) must(stack.pool->end_capture(group));

    must(stack.top->deallocate(must(stack.top->allocate(bytes))));
    ok(cuGraphExecDestroy(graph));
    if (is_announced) must(stack.pool->release_group(group, captured));
    EXPECT_TRUE(eventually([&] { return held_after_a_trim(*stack.top) == 0; }));
  }
}

TEST_F(CudaSharing, AGraphThatIsReleasedBeforeTheCloseStillHasItsLastReplayWaitedFor) {
  const std::shared_ptr<BfcAllocator> pool = make().pool;
  const Stream captured = stream();
  const Stream replaying = stream();
  OtherProcess other;
  void* const block = lend(pool, other, kLimit, {.stream = captured});
  const Group graph = must(pool->create_group());
  must(pool->begin_capture(graph, captured));
  must(pool->deallocate(block, captured));
  must(pool->end_capture(graph));
  slow_fill(block, 1, kMiB, native(replaying));
  must(pool->release_group(graph, replaying));
  other.close();
  void* const reused = must(pool->allocate(kLimit, {.stream = captured}));
  EXPECT_TRUE(keeps_new_bytes(reused, kMiB, native(captured)));
}

TEST_F(CudaSharing, AnImportThatIsDroppedDuringACaptureClosesWithTheNextOne) {
  OtherProcess other;
  other.open_pool();
  const std::string next = other.export_new(kBlock);
  const Stream captured = stream();
  const InContext in(*device());
  ok(cuStreamBeginCapture(native(captured), CU_STREAM_CAPTURE_MODE_GLOBAL));
  {
    ImportedBlock block = must(ImportedBlock::open(device(), other.export_new(kBlock)));
    other.free();
    EXPECT_TRUE(fails_with(block.close(), ErrorCode::kCapturing));
    EXPECT_EQ(block.bytes(), kBlock);
  }
  stand_in::end_capture(native(captured));
  EXPECT_EQ(other.held_after_a_trim(), 2 * kBlock);
  const ImportedBlock block = must(ImportedBlock::open(device(), next));
  EXPECT_EQ(other.held_after_a_trim(), kBlock);
}

TEST_F(CudaSharing, AFailureAtAnyCallOfAnImportLeaksNothingInEitherProcess) {
  OtherProcess other;
  for (const std::string mode : {"pages", "regions"}) {
    other.open_pool("limit=64MiB,mode=" + mode);
    const std::string handle = other.export_new(5 * kMiB);
    device();
    const stand_in::Usage before = stand_in::usage();
    const std::ptrdiff_t files = open_files();
    int refusals = 0;
    for (std::uint64_t nth = 1;; ++nth) {
      stand_in::fail_call(nth, CUDA_ERROR_UNKNOWN);
      const Result<ImportedBlock> block = ImportedBlock::open(device(), handle);
      const bool finished = stand_in::failure_is_pending();
      stand_in::fail_call(0, CUDA_SUCCESS);
      if (finished) break;
      ++refusals;
      ASSERT_TRUE(fails_with(block, ErrorCode::kDeviceError, "CUDA_ERROR_UNKNOWN")) << nth;
      ASSERT_TRUE(stand_in::usage() == before) << nth;
    }
    EXPECT_GE(refusals, 4);
    EXPECT_EQ(open_files(), files);
    other.free();
    EXPECT_EQ(other.held_after_a_trim(), 0u);
  }
}

TEST_F(CudaSharing, TheExportersFailureReachesTheImporterAndLeavesNoHold) {
  const auto pool = make().top;
  void* const block = must(pool->allocate(40 * kMiB));
  const std::string handle = must(export_block(pool, block));
  OtherProcess other;
  for (const std::uint64_t piece : {1, 5, 18}) {
    stand_in::fail_call(piece, CUDA_ERROR_UNKNOWN, "cuMemExportToShareableHandle");
    EXPECT_TRUE(fails_with(other.import(handle), ErrorCode::kDeviceError, "cuMemExport"));
  }
  must(pool->deallocate(block));
  EXPECT_EQ(held_after_a_trim(*pool), 0u);
}

template <typename Body>
auto with_files_left(std::size_t count, Body body) {
  rlimit before{};
  EXPECT_EQ(getrlimit(RLIMIT_NOFILE, &before), 0);
  const rlimit few{static_cast<rlim_t>(open_files()) + 2 * count + 8, before.rlim_max};
  EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
  const detail::ScopeExit restore([&] { EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &before), 0); });
  std::vector<detail::Descriptor> taken;
  while (auto file = detail::Descriptor::open("/dev/null", O_RDONLY))
    taken.push_back(*std::move(file));
  taken.resize(taken.size() - count);
  return body();
}

TEST_F(CudaSharing, AnExporterThatIsShortOfFilesSaysSoAndLosesNoAbility) {
  {
    // UndefinedBehaviorSanitizer needs a pipe the first time that it meets each class.
    const auto earlier = must(make_allocator({}, must(CudaDevice::open()))).top;
    must(export_block(earlier, must(earlier->allocate(kMiB))));
  }
  const auto gpu = with_files_left(0, [] { return must(CudaDevice::open()); });
  EXPECT_NE(gpu->info().description.find("trial page"), std::string::npos);
  const auto pool = make().top;
  void* const block = must(pool->allocate(4 * kMiB));
  const auto refused = with_files_left(0, [&] { return export_block(pool, block); });
  EXPECT_TRUE(fails_with(refused, ErrorCode::kIoError, "ulimit -n"));
  OtherProcess other;
  must(other.import(must(export_block(pool, block))));
}

TEST_F(CudaSharing, AnImporterThatIsShortOfFilesSaysSo) {
  OtherProcess other;
  other.open_pool();
  const std::string handle = other.export_new(40 * kMiB);
  device();
  const auto block = with_files_left(4, [&] { return ImportedBlock::open(device(), handle); });
  EXPECT_TRUE(fails_with(block, ErrorCode::kIoError, "ulimit -n"));
  other.free();
  EXPECT_EQ(other.held_after_a_trim(), 0u);
}

}  // namespace
}  // namespace snugfit::test
