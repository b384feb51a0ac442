#include <cstring>
#include <thread>

#include "conformance/device/device_conformance.hpp"
#include "device/cuda/fixture.hpp"
#include "snugfit/config.hpp"
#include "snugfit/snugfit.h"

namespace snugfit::test {
namespace {

using CudaDeviceTest = CudaTest;

constexpr std::size_t kPage = stand_in::Config{}.granularity;

/// One accessible page, for as long as it lives.
struct MappedPage {
  explicit MappedPage(Device& owner)
      : device(owner),
        address(must(device.reserve(kPage))),
        handle(must(device.create_handle(kPage))) {
    must(device.map(address, {&handle, 1}));
  }
  ~MappedPage() {
    EXPECT_TRUE(device.unmap(address, handle) && device.release_handle(handle) &&
                device.unreserve(address, kPage));
  }

  Device& device;
  void* address;
  PhysicalHandle handle;
};

TEST_F(CudaDeviceTest, EveryKindOfMemoryConforms) {
  for (const MemoryType type :
       {MemoryType::kDevice, MemoryType::kPinnedHost, MemoryType::kUnified}) {
    const auto gpu = open(1, type);
    EXPECT_EQ(conformance::failures(conformance::check_device(*gpu)), "") << to_string(type);
    EXPECT_EQ(must(open_device(gpu->info().name)), gpu);
    EXPECT_EQ(gpu->info().page_bytes != 0, type == MemoryType::kDevice);
    EXPECT_EQ(gpu->info().maps_handles_twice, type == MemoryType::kDevice);
    EXPECT_EQ(current_context(), nullptr);
  }
}

TEST_F(CudaDeviceTest, ConformsAtOtherGranularities) {
  for (const std::size_t granularity : {64 * kKiB, 8 * kMiB}) {
    stand_in::reset({.granularity = granularity});
    const auto gpu = open(0);
    EXPECT_EQ(gpu->info().page_bytes, granularity);
    EXPECT_EQ(conformance::failures(conformance::check_device(*gpu)), "");
  }
}

TEST_F(CudaDeviceTest, SaysWhyItCannotOpen) {
  EXPECT_EQ(must(CudaDevice::count()), 2);
  for (const int ordinal : {-1, 2}) {
    EXPECT_TRUE(fails_with(CudaDevice::open({ordinal}), ErrorCode::kNotFound, "driver sees 2"));
    EXPECT_TRUE(fails_with(make_cuda_pool(ordinal), ErrorCode::kNotFound, "no CUDA device"));
  }
  EXPECT_TRUE(fails_with(CudaDevice::open({0, MemoryType::kPageableHost}),
                         ErrorCode::kInvalidArgument, "pageable_host"));
  stand_in::reset({.has_unified_memory = false});
  EXPECT_TRUE(fails_with(CudaDevice::open({0, MemoryType::kUnified}), ErrorCode::kUnsupported));
  stand_in::reset({.gpus = 0});
  EXPECT_TRUE(fails_with(CudaDevice::count(), ErrorCode::kNotFound, "no CUDA GPU"));
  stand_in::reset({.init_result = CUDA_ERROR_STUB_LIBRARY});
  EXPECT_TRUE(fails_with(CudaDevice::open(), ErrorCode::kNotFound, "stub"));
  stand_in::reset({.init_result = CUDA_ERROR_NOT_INITIALIZED});
  EXPECT_TRUE(fails_with(CudaDevice::open(), ErrorCode::kForked, "forked"));
  stand_in::reset({.init_result = CUDA_ERROR_SYSTEM_DRIVER_MISMATCH});
  EXPECT_TRUE(
      fails_with(CudaDevice::open(), ErrorCode::kDeviceError, "cuInit failed with CUDA error 803"));
}

TEST_F(CudaDeviceTest, AFailureAnywhereInOpeningLeavesNothing) {
  const MappedPage page(*device());
  for (std::uint64_t nth = 1;; ++nth) {
    stand_in::fail_call(nth, CUDA_ERROR_UNKNOWN);
    const auto gpu = CudaDevice::open({1});
    if (stand_in::failure_is_pending()) break;
    // A failure of the trial page only costs abilities.
    ASSERT_TRUE(gpu || fails_with(gpu, ErrorCode::kDeviceError, "CUDA_ERROR_UNKNOWN")) << nth;
    ASSERT_EQ(stand_in::usage().contexts, gpu ? 2u : 1u);
    ASSERT_EQ(current_context(), nullptr);
  }
  stand_in::fail_call(0, CUDA_SUCCESS);
}

TEST_F(CudaDeviceTest, ADriverWithoutPageMappingGetsRegionsAndSaysSo) {
  const std::pair<stand_in::Config, const char*> drivers[] = {
      {{.driver_version = 10010}, "too old"}, {{.maps_pages = false}, "does not offer"}};
  for (const auto& [config, reason] : drivers) {
    stand_in::reset(config);
    const auto regions = pool(64 * kMiB);
    EXPECT_EQ(regions->mode(), PoolMode::kRegions);
    EXPECT_NE(regions->fallback_reason(), "");
    EXPECT_FALSE(regions->device()->info().maps_handles_twice);
    EXPECT_TRUE(fails_with(regions->device()->reserve(kPage), ErrorCode::kUnsupported, reason));
    must(regions->deallocate(must(regions->allocate(kMiB))));
  }
}

TEST_F(CudaDeviceTest, EqualOptionsShareOneDeviceAndAllShareTheCaptureCount) {
  EXPECT_EQ(open(0), device());
  EXPECT_EQ(must(make_cuda_direct_allocator(0))->device(), device());
  EXPECT_NE(open(0, MemoryType::kUnified), device());
  EXPECT_EQ(&open(1)->active_captures(), &device()->active_captures());
  EXPECT_EQ(stand_in::usage().contexts, 1u);
}

TEST_F(CudaDeviceTest, UsesTheCallersContextAndLeavesAnotherCurrent) {
  ok(cuInit(0));
  CUcontext own = nullptr;
#if CUDA_VERSION >= 13000
  ok(cuCtxCreate(&own, nullptr, 0, 1));
#else
  ok(cuCtxCreate(&own, 0, 1));
#endif
  EXPECT_TRUE(fails_with(CudaDevice::open({.ordinal = 0, .context = own}),
                         ErrorCode::kInvalidArgument, "belongs to GPU 1"));
  {
    const auto gpu = must(CudaDevice::open({.ordinal = 1, .context = own}));
    EXPECT_EQ(gpu->context(), own);
    EXPECT_EQ(stand_in::calls("cuDevicePrimaryCtxRetain"), 0u);
    const InContext other(*device());
    EXPECT_EQ(conformance::failures(conformance::check_device(*gpu)), "");
    EXPECT_EQ(current_context(), device()->context());
  }
  ok(cuCtxDestroy(own));
}

TEST_F(CudaDeviceTest, PeersReachMappingsMadeBeforeAndAfterTheyWereOpened) {
  const MappedPage before(*device());
  const auto peer = open(1);
  const MappedPage after(*device());
  const MappedPage theirs(*peer);
  for (const MappedPage* page : {&before, &after, &theirs}) {
    must(peer->fill(page->address, 5, kPage, {}));
    EXPECT_TRUE(holds(page->address, 5, kPage));
  }
}

TEST_F(CudaDeviceTest, PeersReachEveryAddressOfAHandle) {
  const MappedPage home(*device());
  char* const view = static_cast<char*>(must(device()->reserve(2 * kPage)));
  must(device()->map(view, {&home.handle, 1}));
  const auto peer = open(1);
  must(device()->map(view + kPage, {&home.handle, 1}));
  std::uint8_t value = 0;
  for (void* const alias : {view, view + kPage}) {
    must(peer->fill(alias, ++value, kPage, {}));
    EXPECT_TRUE(holds(home.address, value, kPage));
    must(device()->unmap(alias, home.handle));
    must(peer->fill(home.address, 0, kPage, {}));
  }
  must(device()->unreserve(view, 2 * kPage));
}

TEST_F(CudaDeviceTest, TheCApiTellsWhichMemoryMapsTwice) {
  for (const bool pinned : {false, true}) {
    snugfit_device* opened = nullptr;
    snugfit_device_info info{.struct_size = sizeof info};
    ASSERT_EQ(snugfit_device_open(pinned ? "cuda:0:pinned" : "cuda:0", &opened), SNUGFIT_OK);
    ASSERT_EQ(snugfit_device_get_info(opened, &info), SNUGFIT_OK);
    EXPECT_EQ((info.flags & SNUGFIT_DEVICE_MAPS_TWICE) == 0, pinned);
    snugfit_device_destroy(opened);
  }
}

TEST_F(CudaDeviceTest, GpusThatAreNotPeersAreGrantedNothing) {
  stand_in::reset({.has_peer_access = false});
  const MappedPage before(*device());
  const auto other = open(1);
  const MappedPage theirs(*other);
  EXPECT_EQ(stand_in::calls("cuMemSetAccess"), 4u);  // For each GPU's own page and trial page.
}

// Without NVSwitch a GPU takes eight peers, whatever cuDeviceCanAccessPeer says.
TEST_F(CudaDeviceTest, OnePeerTooManyFailsNeitherOpeningNorGrowth) {
  const MappedPage before(*device());
  stand_in::fail_call(1, CUDA_ERROR_TOO_MANY_PEERS, "cuMemSetAccess");
  const auto peer = open(1);
  EXPECT_FALSE(stand_in::failure_is_pending());
  stand_in::fail_call(1, CUDA_ERROR_TOO_MANY_PEERS, "cuMemSetAccess");
  const MappedPage theirs(*peer);
  EXPECT_FALSE(stand_in::failure_is_pending());
  must(peer->fill(theirs.address, 5, kPage, {}));
}

TEST_F(CudaDeviceTest, APinnedSizeThatTheDriverCallsInvalidIsOutOfMemory) {
  const auto pinned = open(0, MemoryType::kPinnedHost);
  stand_in::fail_call(1, CUDA_ERROR_INVALID_VALUE, "cuMemHostAlloc");
  EXPECT_TRUE(fails_with(pinned->allocate(kGiB), ErrorCode::kOutOfMemory, "cuMemHostAlloc"));
}

TEST_F(CudaDeviceTest, TheCApiQueuesNothingOnAnotherGpusStream) {
  snugfit_device* first = nullptr;
  snugfit_device* second = nullptr;
  snugfit_stream* legacy = nullptr;  // Its handle would name the first GPU's legacy stream too.
  const MappedPage page(*device());
  ASSERT_EQ(snugfit_device_open("cuda:0", &first), SNUGFIT_OK);
  ASSERT_EQ(snugfit_device_open("cuda:1", &second), SNUGFIT_OK);
  ASSERT_EQ(snugfit_stream_borrow(second, nullptr, &legacy), SNUGFIT_OK);
  EXPECT_EQ(snugfit_device_fill(first, page.address, 1, 1, legacy), SNUGFIT_INVALID_ARGUMENT);
  EXPECT_EQ(stand_in::queued_work(), 0u);
  snugfit_stream_destroy(legacy);
  snugfit_device_destroy(second);
  snugfit_device_destroy(first);
}

TEST_F(CudaDeviceTest, PinnedMemoryHasItsExactSize) {
  const auto pinned = must(DirectAllocator::create(open(0, MemoryType::kPinnedHost)));
  const std::size_t bytes = 4 * kMiB + 256;
  void* block = must(pinned->allocate(bytes));
  std::memset(block, 3, bytes);
  EXPECT_TRUE(holds(block, 3, bytes));
  EXPECT_EQ(stand_in::usage().host_bytes, bytes);
}

TEST_F(CudaDeviceTest, ReusesItsEvents) {
  const Stream first = stream();
  const Stream second = stream();
  for (int round = 0; round < 100; ++round) must(second.wait_for(first));
  EXPECT_EQ(stand_in::calls("cuEventCreate"), 1u);
}

TEST_F(CudaDeviceTest, KnowsTheDefaultStreams) {
  for (CUstream handle : {CUstream{}, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
    const Stream borrowed = must(Stream::borrow(device(), handle));
    EXPECT_EQ(StreamRef(borrowed).is_bare(), handle == CU_STREAM_PER_THREAD);
    must(borrowed.synchronize());
    EXPECT_TRUE(fails_with(device()->destroy_stream(handle), ErrorCode::kInvalidArgument));
  }
}

TEST_F(CudaDeviceTest, NoCallBreaksAnUnannouncedCapture) {
  Device& gpu = *device();
  const InContext in(*device());
  const MappedPage page(gpu);
  const Stream other = stream();
  CUstream capturing = stand_in::make_stream(CU_STREAM_DEFAULT);
  NativeEvent earlier = must(gpu.record_event(capturing));
  ok(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));

  const auto make_every_call = [&] {
    for (CUstream busy : {capturing, CU_STREAM_LEGACY}) {
      EXPECT_TRUE(fails_with(gpu.stream_idle(busy), ErrorCode::kCapturing));
      EXPECT_TRUE(fails_with(gpu.synchronize_stream(busy), ErrorCode::kCapturing));
      EXPECT_TRUE(fails_with(gpu.record_event(busy), ErrorCode::kCapturing));
      EXPECT_TRUE(fails_with(gpu.wait_event(busy, earlier), ErrorCode::kCapturing));
    }
    EXPECT_TRUE(fails_with(gpu.destroy_stream(capturing), ErrorCode::kCapturing));
    EXPECT_TRUE(fails_with(gpu.fill(page.address, 1, 1, nullptr), ErrorCode::kCapturing));
    EXPECT_TRUE(must(gpu.event_done(earlier)));
    EXPECT_TRUE(must(gpu.stream_idle(other.native())));
    must(gpu.synchronize_event(earlier));
    must(other.synchronize());
    must(gpu.fill(page.address, 2, kPage, {}));
    must(gpu.deallocate(must(gpu.allocate(kMiB)), kMiB));
    const MappedPage grown(gpu);
  };
  make_every_call();
  std::thread(make_every_call).join();
  must(gpu.fill(page.address, 3, kPage, capturing));

  CUgraphExec graph = stand_in::end_capture(capturing);
  EXPECT_TRUE(holds(page.address, 2, kPage));
  ok(cuGraphLaunch(graph, capturing));
  must(gpu.synchronize_stream(capturing));
  EXPECT_TRUE(holds(page.address, 3, kPage));
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  ok(cuThreadExchangeStreamCaptureMode(&mode));
  EXPECT_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
  gpu.release_event(earlier);
  must(gpu.destroy_stream(capturing));
}

// Nothing can be given back to a faulted context, so this one may leave things in the driver.
using FaultedCudaDevice = stand_in::StandInTest;

TEST_F(FaultedCudaDevice, AStickyErrorIsNamedAndNothingCrashes) {
  const auto gpu = must(CudaDevice::open());
  const Stream stream = must(Stream::create(gpu));
  const std::shared_ptr<Allocator> allocators[] = {must(make_cuda_pool(0)),
                                                   must(make_cuda_direct_allocator(0))};
  void* const blocks[] = {must(allocators[0]->allocate(kMiB, {.stream = stream})),
                          must(allocators[1]->allocate(kMiB, {.stream = stream}))};
  stand_in::fault(static_cast<CUcontext>(gpu->context()));
  EXPECT_TRUE(fails_with(stream.synchronize(), ErrorCode::kDeviceError, "ILLEGAL_ADDRESS"));
  for (const int index : {0, 1}) {
    Allocator& allocator = *allocators[index];
    EXPECT_TRUE(fails_with(allocator.allocate(kGiB), ErrorCode::kDeviceError, "sticky"));
    (void)allocator.deallocate(blocks[index], stream);
    (void)allocator.trim({.wait = true});
    must(allocator.check_invariants());
  }
  EXPECT_EQ(current_context(), nullptr);
}

}  // namespace
}  // namespace snugfit::test
