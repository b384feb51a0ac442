#include "snugfit/cuda_resource.hpp"
// The resource comes first: it must switch cuda::mr on by itself.
#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

#include "device/cuda/fixture.hpp"
#include "snugfit/simulated_device.hpp"
#include "snugfit/thrust_allocator.hpp"

#ifdef WITH_RMM
#include <rmm/resource_ref.hpp>
#else
static_assert(CCCL_MAJOR_VERSION == 3 && CCCL_MINOR_VERSION == EXPECTED_CCCL_MINOR);
#endif

namespace snugfit::test {
namespace {

using cuda::mr::device_accessible;

// Each release's own type-erased reference, so that the calls are the ones that it makes.
#if CCCL_MINOR_VERSION == 0
using Reference = cuda::mr::async_resource_ref<device_accessible>;
void* take(Reference from, CUstream on) { return from.allocate_async(kMiB, 4096, on); }
void give(Reference to, void* block, CUstream on) { to.deallocate_async(block, kMiB, 4096, on); }
void* take(Reference from, std::size_t bytes) { return from.allocate(bytes, 256); }
void give(Reference to, void* block) { to.deallocate(block, kMiB, 256); }
#else
#ifdef WITH_RMM
using Reference = rmm::device_async_resource_ref;
#else
using Reference = cuda::mr::resource_ref<device_accessible>;
#endif
void* take(Reference from, CUstream on) { return from.allocate(on, kMiB, 4096); }
void give(Reference to, void* block, CUstream on) { to.deallocate(on, block, kMiB, 4096); }
void* take(Reference from, std::size_t bytes) { return from.allocate_sync(bytes, 256); }
void give(Reference to, void* block) { to.deallocate_sync(block, kMiB, 256); }
#endif

using Adaptors = CudaTest;

TEST_F(Adaptors, TheResourceFreesInStreamOrder) {
  CudaResource resource(pool(2 * kMiB));
  const Stream first = stream();
  const Stream second = stream();
  void* kept = take(resource, kMiB);
  void* block = take(resource, native(first));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block) % 4096, 0u);
  slow_fill(block, 1, kMiB, native(first));
  give(resource, block, native(first));

  ASSERT_EQ(take(resource, native(second)), block);
  EXPECT_TRUE(keeps_new_bytes(block, kMiB, native(second)));
  give(resource, block, native(second));
  give(resource, kept);
  EXPECT_EQ(resource.allocator()->stats().live_blocks, 0u);
}

TEST_F(Adaptors, AFreeWithoutAStreamFollowsTheCallersDefaultStream) {
  CudaResource resource(pool(2 * kMiB));
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  CUstream default_stream = CU_STREAM_PER_THREAD;
#else
  CUstream default_stream = CU_STREAM_LEGACY;
#endif
  void* block = take(resource, 2 * kMiB);
  must(device()->fill(block, 1, kMiB, default_stream));
  give(resource, block);
  ASSERT_EQ(take(resource, 2 * kMiB), block);
  EXPECT_EQ(stand_in::queued_work(), 0u);
}

TEST_F(Adaptors, TheResourceServesACapturingStreamAndDropsNoFree) {
  CudaResource resource(pool(64 * kMiB));
  Allocator& allocator = *resource.allocator();
  const InContext in(*device());
  CUstream blocking = stand_in::make_stream(CU_STREAM_DEFAULT);
  for (int round = 0; round < 3; ++round) {
    give(resource, take(resource, blocking), blocking);
    void* const older = take(resource, kMiB);
    ok(cuStreamBeginCapture(blocking, CU_STREAM_CAPTURE_MODE_GLOBAL));
    void* const scratch = take(resource, blocking);
    give(resource, scratch, blocking);
    give(resource, older);
    CUgraphExec graph = stand_in::end_capture(blocking);
    EXPECT_EQ(allocator.stats().live_blocks, 0U);

    void* const later = take(resource, blocking);
    EXPECT_FALSE(overlap(later, scratch, kMiB) || overlap(later, older, kMiB));
    give(resource, later, blocking);
    ok(cuGraphExecDestroy(graph));
  }
  ok(cuStreamDestroy(blocking));
  must(allocator.trim({.wait = true}));
  EXPECT_EQ(allocator.stats().held_bytes, 0U);
}

TEST_F(Adaptors, TheResourceIsAValueAndThrowsWhatWentWrong) {
  CudaResource resource(pool(2 * kMiB));
#ifdef WITH_RMM
  cuda::mr::any_resource<device_accessible> owned(resource);
  give(owned, take(owned, kMiB));
  EXPECT_EQ(resource.allocator()->stats().allocation_count, 1u);
#endif
  EXPECT_EQ(resource, CudaResource(resource));
  EXPECT_NE(resource, CudaResource(pool(2 * kMiB)));
  try {
    take(resource, 3 * kMiB);
    ADD_FAILURE() << "it fitted";
  } catch (const AllocationError& failure) {
    EXPECT_EQ(failure.error().code(), ErrorCode::kOutOfMemory);
  }
  EXPECT_THROW(CudaResource(nullptr), AllocationError);
  EXPECT_THROW(CudaResource(must(DirectAllocator::create(must(SimulatedDevice::create())))),
               AllocationError);
}

TEST_F(Adaptors, ThrustKeepsVectorsAndTemporariesInThePool) {
  const auto unified = must(BfcAllocator::create(open(0, MemoryType::kUnified), {{8 * kMiB}}));
  const ThrustAllocator<int> allocator(unified);
  {
    thrust::device_vector<int, ThrustAllocator<int>> keys(1000, allocator);
    thrust::sequence(keys.begin(), keys.end(), 1000, -1);
    EXPECT_EQ(unified->stats().live_bytes, 1000 * sizeof(int));
    thrust::sort(thrust::device(ThrustAllocator<char>(allocator)), keys.begin(), keys.end());
    EXPECT_GT(unified->stats().allocation_count, 1u);
    EXPECT_TRUE(thrust::is_sorted(keys.begin(), keys.end()));

    const auto moved = std::move(keys);
    keys.resize(10);
    EXPECT_EQ(unified->stats().live_blocks, 2u);
    EXPECT_THROW(keys.resize(8 * kMiB), std::bad_alloc);
  }
  EXPECT_EQ(unified->stats().live_blocks, 0u);
  EXPECT_THROW(ThrustAllocator<int>(pool(2 * kMiB)), AllocationError);
}

TEST_F(Adaptors, ThrustFreesOnItsStreamEvenAfterTheStreamHasGone) {
  const auto pinned = open(0, MemoryType::kPinnedHost);
  const auto direct = must(DirectAllocator::create(pinned));
  std::optional<Stream> own = must(Stream::create(pinned));
  ThrustAllocator<char> allocator(direct, *own);
  const auto block = allocator.allocate(kMiB);
  slow_fill(block.get(), 1, kMiB, native(*own));
  own.reset();
  allocator.deallocate(block, kMiB);
  EXPECT_EQ(stand_in::usage().host_bytes, kMiB);
  must(direct->trim({.wait = true}));
  EXPECT_EQ(stand_in::usage().host_bytes, 0u);
  EXPECT_THROW((void)allocator.allocate(1), AllocationError);
}

}  // namespace
}  // namespace snugfit::test
