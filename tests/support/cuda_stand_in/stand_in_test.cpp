#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "support/cuda_stand_in/started.hpp"

namespace cuda_stand_in {
namespace {

TEST_F(StandIn, RejectsCallsWithoutInitOrContext) {
  CUdevice gpu = 0;
  EXPECT_TRUE(rejected(cuInit(1), "flags"));
  EXPECT_TRUE(rejected(cuDeviceGet(&gpu, 2), "no such GPU"));
  EXPECT_TRUE(rejected(cuCtxPushCurrent(nullptr), "no such context"));
  ok(cuDevicePrimaryCtxRelease(0));
  EXPECT_EQ(usage(), Usage{.abandoned = 2});
  EXPECT_TRUE(rejected(cuMemAlloc(&out, 1), "context was destroyed"));
  ok(cuCtxPopCurrent(nullptr));
  ok(cuDevicePrimaryCtxRetain(&context, 0));
  EXPECT_TRUE(rejected(cuMemAlloc(&out, 1), "no context is current"));
  reset();
  EXPECT_TRUE(rejected(cuDeviceGet(&gpu, 0), "cuInit comes first"));
}

TEST_F(StandIn, RejectsMisuseOfPlainMemory) {
  CUipcMemHandle exported;
  EXPECT_TRUE(rejected(cuMemAlloc(&out, 0), "must not be 0"));
  EXPECT_TRUE(rejected(cuMemAllocManaged(&out, 1, 0), "attachment"));
  EXPECT_TRUE(rejected(cuMemFree(plain + 256), "not the base"));
  EXPECT_TRUE(rejected(cuMemFreeHost(reinterpret_cast<void*>(plain)), "right kind"));
  EXPECT_TRUE(rejected(cuMemsetD8Async(plain, 0, kPage + 1, stream), "not mapped"));
  EXPECT_TRUE(rejected(cuIpcGetMemHandle(&exported, plain + 256), "not the base"));
  EXPECT_TRUE(rejected(cuIpcGetMemHandle(&exported, map(1)), "right kind"));
  ok(cuIpcGetMemHandle(&exported, plain));
  EXPECT_NE(read(plain, stream), 0);
  ok(cuMemFree(plain));
  EXPECT_TRUE(rejected(cuMemFree(plain), "not the base"));
}

TEST_F(StandIn, RejectsMisuseOfReservationsAndHandles) {
  EXPECT_TRUE(rejected(cuMemAddressReserve(&out, 100, 0, 0, 0), "host's page"));
  EXPECT_TRUE(rejected(cuMemAddressReserve(&out, kPage, 3, 0, 0), "power of two"));
  EXPECT_TRUE(rejected(cuMemAddressReserve(&out, kPage, 0, 0, 1), "flags"));
  EXPECT_TRUE(rejected(cuMemAddressFree(reserve(2), kPage), "exactly what was reserved"));
  EXPECT_TRUE(rejected(cuMemAddressFree(map(1), kPage), "still holds a mapping"));
  EXPECT_TRUE(rejected(cuMemCreate(&handle, 0, &properties, 0), "must not be 0"));
  EXPECT_TRUE(rejected(cuMemCreate(&handle, kPage / 2, &properties, 0), "granularity"));
  EXPECT_TRUE(rejected(cuMemCreate(&handle, kPage, &properties, 1), "flags"));
  ok(cuMemRelease(handle = create(1)));
  EXPECT_TRUE(rejected(cuMemRelease(handle), "no such physical handle"));
  properties.location.type = CU_MEM_LOCATION_TYPE_INVALID;
  EXPECT_TRUE(rejected(cuMemCreate(&handle, kPage, &properties, 0), "location"));
  properties.type = CU_MEM_ALLOCATION_TYPE_INVALID;
  EXPECT_TRUE(rejected(cuMemCreate(&handle, kPage, &properties, 0), "pinned"));
}

TEST_F(StandIn, RejectsMisuseOfMappings) {
  const CUdeviceptr range = reserve(4);
  handle = create(2);
  EXPECT_TRUE(rejected(cuMemMap(range, kPage, kPage, handle, 0), "offset"));
  EXPECT_TRUE(rejected(cuMemMap(range, kPage, 0, handle, 0), "mapped whole"));
  EXPECT_TRUE(rejected(cuMemMap(range, 2 * kPage, 0, handle, 1), "flags"));
  EXPECT_TRUE(rejected(cuMemMap(range + 4096, 2 * kPage, 0, handle, 0), "granularity"));
  EXPECT_TRUE(rejected(cuMemMap(range + 3 * kPage, 2 * kPage, 0, handle, 0), "not reserved"));
  ok(cuMemMap(range + kPage, 2 * kPage, 0, handle, 0));
  EXPECT_TRUE(rejected(cuMemMap(range, 2 * kPage, 0, handle, 0), "already mapped"));
  EXPECT_TRUE(rejected(cuMemsetD8Async(range + kPage, 0, 1, stream), "not granted"));
  EXPECT_TRUE(rejected(grant(range + kPage, 3), "no gap"));
  EXPECT_TRUE(rejected(grant(range + kPage, 1), "whole mappings"));
  EXPECT_TRUE(rejected(cuMemUnmap(range + kPage, kPage), "exactly one mapping"));
  EXPECT_TRUE(rejected(cuMemUnmap(map(2), 2 * kPage), "exactly one mapping"));
}

TEST_F(StandIn, RejectsWhatTheConfiguredDriverLacks) {
  start({.has_unified_memory = false, .has_peer_access = false});
  EXPECT_TRUE(rejected(grant(map(1), 1, 1), "not peers"));
  EXPECT_TRUE(rejected(cuMemAllocManaged(&out, 1, CU_MEM_ATTACH_GLOBAL), "no unified memory"));
  start({.driver_version = 10010});
  int value = 0;
  EXPECT_TRUE(rejected(cuMemAddressReserve(&out, kPage, 0, 0, 0), "does not map pages"));
  EXPECT_TRUE(rejected(
      cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 0),
      "older"));
}

TEST_F(StandIn, RunsOutAndFailsChosenCalls) {
  start({.memory_bytes = 2 * kPage, .address_space_bytes = 4 * kPage});
  EXPECT_EQ(cuMemAddressReserve(&out, 5 * kPage, 0, 0, 0), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(cuMemCreate(&handle, 2 * kPage, &properties, 0), CUDA_ERROR_OUT_OF_MEMORY);
  fail_call(2, CUDA_ERROR_UNKNOWN, "cuMemAlloc");
  EXPECT_EQ(cuMemAlloc(&out, 1), CUDA_SUCCESS);
  EXPECT_EQ(cuMemAlloc(&out, 1), CUDA_ERROR_UNKNOWN);
  EXPECT_EQ(cuMemAlloc(&out, 1), CUDA_SUCCESS);
}

TEST_F(StandIn, ContentsFollowTheHandleAndOutliveItsRelease) {
  const CUdeviceptr range = map_twice();
  ok(grant(range, 2));
  ok(cuMemRelease(handle));
  ok(cuMemsetD8Async(range, 7, kPage, stream));
  EXPECT_EQ(read(range + kPage, stream), 7);
  ok(cuMemUnmap(range, kPage));
  EXPECT_EQ(usage().device_bytes, 2 * kPage);
  EXPECT_EQ(read(range + kPage, stream), 7);
  ok(cuMemUnmap(range + kPage, kPage));
  EXPECT_EQ(usage().device_bytes, kPage);
}

TEST_F(StandIn, EachAddressOfAHandleNeedsItsOwnGrant) {
  const CUdeviceptr range = map_twice();
  ok(grant(range, 1));
  EXPECT_TRUE(rejected(cuMemsetD8Async(range + kPage, 0, 1, stream), "not granted"));
}

TEST_F(StandIn, OneOperationMayWriteBytesThroughOneAddressOnly) {
  const CUdeviceptr range = map_twice();
  ok(grant(range, 2));
  ok(cuMemsetD8Async(range + 100, 0, kPage, stream));
  ok(cuMemcpyAsync(range + kPage + 100, range, 100, stream));
  EXPECT_TRUE(take_violations().empty());
  ok(cuMemsetD8Async(range + 100, 0, kPage + 1, stream));
  EXPECT_TRUE(reported("second address"));
  ok(cuMemcpyAsync(range + kPage + 100, range, 101, stream));
  EXPECT_TRUE(reported("second address"));
}

TEST_F(StandIn, TellsWhetherBlocksShareBytesThroughAnyAddress) {
  const auto* const range = reinterpret_cast<const char*>(map_twice());
  for (const char* const second : {range + 100, range + kPage + 100}) {
    EXPECT_FALSE(overlap(range, second, 100));
    EXPECT_TRUE(overlap(range, second, 101) && overlap(second, range, 101));
  }
}

TEST_F(StandIn, QueuedWorkHoldsItsOwnAddressAndTheHandle) {
  const CUdeviceptr range = map_twice();
  ok(grant(range, 2));
  ok(cuMemsetD8Async(range + kPage, 1, 1, stream));
  ok(cuMemUnmap(range, kPage));
  EXPECT_TRUE(take_violations().empty());
  ok(cuMemRelease(handle));
  EXPECT_TRUE(reported("cuMemRelease: queued work still uses"));
  ok(cuMemUnmap(range + kPage, kPage));
  EXPECT_TRUE(reported("cuMemUnmap: queued work still uses"));
}

TEST_F(StandIn, EarlyReuseThroughAnyAddressShowsAsWrongBytes) {
  const CUdeviceptr range = map_twice();
  ok(grant(range, 2));
  for (const CUdeviceptr reused : {range, range + kPage}) {
    for (const bool ordered : {false, true}) {
      CUstream second = make_stream();
      ok(cuMemsetD8Async(range, 1, kPage, stream));
      if (ordered) ok(cuStreamWaitEvent(second, make_event(stream), 0));
      ok(cuMemsetD8Async(reused, 2, kPage, second));
      ok(cuStreamSynchronize(second));
      EXPECT_EQ(read(reused, stream), ordered ? 2 : 1);
    }
  }
}

TEST_F(StandIn, WorkRunsLateAndAStalledStreamOnlyWhenWaitedFor) {
  ok(cuMemsetD8Async(plain, 1, 1, stream));
  EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
  stall(stream);
  for (int query = 0; query < 20; ++query) EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
  stall(stream, false);
  for (int query = 0; query < 20; ++query) cuStreamQuery(stream);
  EXPECT_EQ(queued_work(), 0u);
}

TEST_F(StandIn, DefaultStreamsAreOrderedAsTheDriversAre) {
  ok(cuMemsetD8Async(plain, 1, 1, CU_STREAM_PER_THREAD));
  std::thread([&] {
    ok(cuCtxPushCurrent(context));
    EXPECT_NE(read(plain, CU_STREAM_PER_THREAD), 1);
    EXPECT_EQ(read(plain, nullptr), 1);
  }).join();
}

TEST_F(StandIn, GivingBackUnderQueuedWorkDoesNotWaitAndThenFaults) {
  const CUdeviceptr mapped = map(1);
  ok(cuMemcpyAsync(mapped, plain, kPage, stream));
  ok(cuMemFree(plain));
  EXPECT_TRUE(reported("cuMemFree: queued work still uses"));
  ok(cuMemUnmap(mapped, kPage));
  EXPECT_TRUE(reported("cuMemUnmap: queued work still uses"));
  EXPECT_TRUE(rejected(cuStreamSynchronize(stream), "memory that had gone"));
  EXPECT_EQ(cuMemAlloc(&out, 1), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(StandIn, RejectsMisuseOfStreamsAndEvents) {
  CUevent event = make_event(stream);
  ok(cuLaunchHostFunc(
      stream, [](void*) { cuCtxSynchronize(); }, nullptr));
  ok(cuStreamSynchronize(stream));
  EXPECT_TRUE(reported("host function must not call CUDA"));
  EXPECT_TRUE(rejected(cuStreamWaitEvent(stream, event, CU_EVENT_WAIT_EXTERNAL), "external flag"));
  EXPECT_TRUE(rejected(cuStreamDestroy(CU_STREAM_LEGACY), "default stream"));
  ok(cuStreamDestroy(stream));
  EXPECT_TRUE(rejected(cuStreamQuery(stream), "was destroyed"));
  EXPECT_EQ(make_stream(), stream);

  const CUdeviceptr mapped = map(1);
  ok(cuDevicePrimaryCtxRetain(&context, 1));
  ok(cuCtxPushCurrent(context));
  EXPECT_TRUE(rejected(cuEventRecord(event, nullptr), "differ in context"));
  EXPECT_TRUE(rejected(cuMemsetD8Async(mapped, 0, 1, nullptr), "not granted"));
  ok(cuEventDestroy(event));
  EXPECT_TRUE(rejected(cuEventQuery(event), "no such event"));
}

TEST_F(StandIn, RejectsWhatIsIllegalInACapture) {
  CUevent earlier = make_event(stream);
  unsigned long long id = 0;
  relax();
  EXPECT_TRUE(breaks_capture([&] { return cuStreamQuery(stream); }, "is capturing"));
  EXPECT_TRUE(breaks_capture([&] { return cuStreamSynchronize(stream); }, "is capturing"));
  EXPECT_TRUE(breaks_capture([&] { return cuStreamGetId(stream, &id); }, "is capturing"));
  EXPECT_TRUE(breaks_capture([&] { return cuStreamGetCtx(stream, &context); }, "is capturing"));
  EXPECT_TRUE(breaks_capture([&] { return cuStreamDestroy(stream); }, "is capturing"));
  EXPECT_TRUE(breaks_capture([&] { return cuCtxSynchronize(); }, "is capturing"));
  EXPECT_TRUE(breaks_capture([&] { return cuEventQuery(make_event(stream)); }, "in a capture"));
  EXPECT_TRUE(breaks_capture([&] { return cuStreamWaitEvent(stream, earlier, 0); }, "outside"));
  EXPECT_TRUE(breaks_capture([&] { return cuMemFree(plain); }, "given back"));
  const CUdeviceptr mapped = map(1);
  EXPECT_TRUE(breaks_capture([&] { return cuMemUnmap(mapped, kPage); }, "given back"));

  CUstream other = make_stream();
  ok(cuStreamBeginCapture(other, CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT_TRUE(
      breaks_capture([&] { return cuStreamWaitEvent(stream, make_event(other), 0); }, "merge"));
  stream = make_stream(CU_STREAM_DEFAULT);
  EXPECT_TRUE(breaks_capture([&] { return cuMemsetD8Async(plain, 0, 1, nullptr); }, "legacy"));
}

TEST_F(StandIn, RejectsMisuseOfCapturesAndGraphs) {
  CUgraph graph = nullptr;
  EXPECT_TRUE(rejected(cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL), "legacy"));
  EXPECT_TRUE(rejected(cuStreamEndCapture(stream, &graph), "began no capture"));
  EXPECT_TRUE(rejected(cuGraphLaunch(nullptr, stream), "no such graph"));
  begin_capture();
  EXPECT_TRUE(rejected(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), "capturing"));
}

TEST_F(StandIn, UnsafeCallsNeedRelaxedModeOnEveryThread) {
  CUevent earlier = make_event(stream);
  const auto allocate_elsewhere = [&] {
    CUresult result = CUDA_SUCCESS;
    std::thread([&] {
      ok(cuCtxPushCurrent(context));
      result = cuMemAlloc(&out, 1);
    }).join();
    return result;
  };
  EXPECT_TRUE(breaks_capture(allocate_elsewhere, "relaxed"));
  EXPECT_TRUE(breaks_capture([&] { return cuEventQuery(earlier); }, "relaxed"));
  EXPECT_TRUE(
      breaks_capture([&] { return cuMemCreate(&handle, kPage, &properties, 0); }, "relaxed"));

  relax();
  begin_capture();
  ok(cuEventQuery(earlier));
  const CUdeviceptr grown = map(2);
  ok(cuMemsetD8Async(grown, 9, 2 * kPage, stream));
  CUgraphExec graph = end_capture(stream);
  EXPECT_NE(read(grown + kPage, stream), 9);
  ok(cuGraphLaunch(graph, stream));
  EXPECT_EQ(read(grown + kPage, stream), 9);
}

#if CUDA_VERSION >= 12050
TEST_F(StandIn, AContextEventCoversEveryStreamAndBreaksACapture) {
  CUevent event = make_event(stream);
  ok(cuMemsetD8Async(plain, 1, 1, stream));
  ok(cuMemsetD8Async(plain + 1, 1, 1, make_stream()));
  ok(cuCtxRecordEvent(context, event));
  ok(cuMemsetD8Async(plain, 2, 1, stream));
  EXPECT_EQ(queued_work(), 3u);
  ok(cuEventSynchronize(event));
  EXPECT_EQ(queued_work(), 1u);
  EXPECT_TRUE(breaks_capture([&] { return cuCtxRecordEvent(context, event); }, "is capturing"));
}
#endif

TEST_F(StandIn, TellsTheGpuOfAnAddressThatItKnows) {
  properties.location.id = 1;
  int gpu = -1;
  ok(cuPointerGetAttribute(&gpu, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, map(1) + 1));
  EXPECT_EQ(gpu, 1);
  EXPECT_EQ(cuPointerGetAttribute(&gpu, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, reserve(1)),
            CUDA_ERROR_INVALID_VALUE);
}

TEST_F(StandIn, ExportsOnlyAHandleThatWasMadeForIt) {
  constexpr auto kType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  int descriptor = -1;
  EXPECT_TRUE(rejected(cuMemExportToShareableHandle(&descriptor, create(1), kType, 0), "export"));
  properties.requestedHandleTypes = kType;
  ok(cuMemExportToShareableHandle(&descriptor, create(1), kType, 0));
  EXPECT_EQ(close(descriptor), 0);
}

TEST_F(StandIn, AbortsPastAGibibyteOfPinnedAndManagedMemoryEvenWhenLenient) {
  constexpr std::size_t kHalf = std::size_t{1} << 29;
  const auto lenient = [] { setenv("CUDA_STAND_IN_LENIENT", "1", 1); };
  void* pinned = nullptr;
  EXPECT_DEATH((lenient(), cuMemAllocManaged(&out, SIZE_MAX, CU_MEM_ATTACH_GLOBAL)), "pass 1 GiB");
  ok(cuMemHostAlloc(&pinned, kHalf, 0));
  ok(cuMemAllocManaged(&out, kHalf, CU_MEM_ATTACH_GLOBAL));
  EXPECT_DEATH((lenient(), cuMemHostAlloc(&pinned, 1, 0)), "pass 1 GiB");
  ok(cuMemFree(out));
  ok(cuMemHostAlloc(&pinned, kHalf, 0));
}

TEST_F(StandIn, EndsTheProcessForWhatCannotBeReported) {
  EXPECT_DEATH(*reinterpret_cast<volatile char*>(plain) = 1, "");
  EXPECT_DEATH((shut_down(), cuMemFree(plain)), "cuMemFree.* after shutdown");
  EXPECT_EXIT((cuMemFree(0), std::exit(0)), testing::ExitedWithCode(70), "not the base");

  const pid_t child = fork();
  if (child == 0) {
    close(STDERR_FILENO);
    _exit(cuInit(0));
  }
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
}

}  // namespace
}  // namespace cuda_stand_in
