// The allocators' conformance suite and random programs, on the stand-in or on a real driver.
#include <cstring>
#include <thread>

#include "conformance/allocator/suite.hpp"
#include "device/cuda/host_functions.hpp"
#include "snugfit/cuda_allocators.hpp"
#include "snugfit/cuda_device.hpp"
#include "support/random_programs/graph_driver.hpp"
#include "support/random_programs/random_program.hpp"
#include "support/results.hpp"

#ifdef ON_STAND_IN
#include "device/cuda/fixture.hpp"
#endif

namespace snugfit::test {
namespace {

std::shared_ptr<CudaDevice> open(MemoryType type) {
  // Making a real context takes most of a second, so one serves all the tests.
  static const std::shared_ptr<CudaDevice> keeps_the_context = must(CudaDevice::open());
  return must(CudaDevice::open({.memory_type = type}));
}

void expect_clean_driver() {
#ifdef ON_STAND_IN
  const stand_in::Usage left = stand_in::usage();
  EXPECT_EQ(left.device_bytes + left.host_bytes + left.reserved_bytes, 0u);
  EXPECT_EQ(stand_in::take_violations(), std::vector<std::string>{});
#endif
}

std::function<void()> stall([[maybe_unused]] Device& device, NativeStream stream) {
#ifdef ON_STAND_IN
  stand_in::stall(static_cast<CUstream>(stream));
  return [] {};  // Whoever blocks for the work makes it run.
#else
  return stall_in_host_function(device, stream);
#endif
}

void queue_copy(Device& device, void* to, const void* from, std::size_t bytes,
                NativeStream stream) {
  if (device.info().memory_type == MemoryType::kPinnedHost) {
    // The driver makes the host wait for a copy from host to host.
    queue_host_function(device, stream, [=] { std::memcpy(to, from, bytes); });
  } else {
    must(device.copy(to, from, bytes, CopyKind::kDeviceToDevice, stream));
  }
}

ConformanceDevice describe(const char* name, MemoryType type) {
  return {name, [type] { return open(type); }, stall, [](Device&) { expect_clean_driver(); },
          queue_copy};
}

const bool kRegistered =
    register_allocator_conformance(describe("Cuda", MemoryType::kDevice)) &&
    register_allocator_conformance(describe("CudaPinned", MemoryType::kPinnedHost));

// The control for the suite's checks of stream order, which could not fail if this did.
void expect_an_early_writer_to_overtake_the_reader(MemoryType type) {
  const auto device = open(type);
  const auto pool = must(BfcAllocator::create(device, {{kConformanceLimit}}));
  const Stream reader = must(Stream::create(device));
  const Stream writer = must(Stream::create(device));
  void* const block = must(pool->allocate(kKiB));
  void* const sample = must(pool->allocate(kKiB));
  const auto write = [&](std::uint8_t value) {
    must(device->fill(block, value, kKiB, writer.native()));
    must(writer.synchronize());
  };

  write(1);
  const std::function<void()> resume = stall(*device, reader.native());
  queue_copy(*device, sample, block, kKiB, reader.native());
  write(2);
  resume();
  must(reader.synchronize());

  std::uint8_t seen = 0;
  must(device->copy(&seen, sample, 1, CopyKind::kDeviceToHost, std::nullopt));
  EXPECT_EQ(seen, 2);
}

TEST(CudaStall, HoldsAReaderOfDeviceMemory) {
  expect_an_early_writer_to_overtake_the_reader(MemoryType::kDevice);
}

TEST(CudaStall, HoldsAReaderOfPinnedMemory) {
  expect_an_early_writer_to_overtake_the_reader(MemoryType::kPinnedHost);
}

class CudaGraphDriver final : public GraphDriver {
 public:
  explicit CudaGraphDriver(std::shared_ptr<Device> device) : device_(std::move(device)) {
    MUST(cuCtxPushCurrent, static_cast<CUcontext>(static_cast<CudaDevice&>(*device_).context()));
  }
  ~CudaGraphDriver() override { DRIVER(cuCtxPopCurrent)(nullptr); }

  void begin(NativeStream stream) override {
    MUST(cuStreamBeginCapture, static_cast<CUstream>(stream), CU_STREAM_CAPTURE_MODE_GLOBAL);
  }

  /// The driver tells of a graph's death a little later, which the result waits for.
  std::shared_ptr<void> end(NativeStream stream) override {
    const std::shared_ptr<CapturedGraph> watched = must(device_->capture_on(stream));
    CUgraph graph = nullptr;
    MUST(cuStreamEndCapture, static_cast<CUstream>(stream), &graph);
    return {graph, [watched](CUgraph dying) {
              EXPECT_TRUE(watched->is_alive() && !watched->is_capturing());
              DRIVER(cuGraphDestroy)(dying);
              for (int tries = 0; tries < 5000 && watched->is_alive(); ++tries) {
                std::this_thread::sleep_for(std::chrono::milliseconds(1));
              }
              EXPECT_FALSE(watched->is_alive());
            }};
  }

 private:
  const std::shared_ptr<Device> device_;
};

ProgramOutcome run_with_graphs(const std::shared_ptr<Allocator>& allocator, std::uint64_t seed,
                               bool crowded) {
  CudaGraphDriver graphs(allocator->device());
  return run_random_program(*allocator, seed,
                            {.operations = 600, .crowded = crowded, .graphs = &graphs});
}

/// Gives the number of blocks that lay in views.
std::uint64_t run_programs(const std::function<std::shared_ptr<Allocator>()>& make,
                           bool crowded = false) {
  std::uint64_t blocks_in_views = 0;
  for (std::uint64_t seed = 1; seed <= seed_count(3); ++seed) {
    const ProgramOutcome outcome = run_with_graphs(make(), seed, crowded);
    EXPECT_EQ(outcome.failure, "") << "seed " << seed;
    EXPECT_GT(outcome.allocations, 0u);
    expect_clean_driver();
    blocks_in_views += outcome.blocks_in_views;
  }
  return blocks_in_views;
}

TEST(CudaRandomPrograms, Pages) {
  run_programs([] { return must(make_cuda_pool(0, {kConformanceLimit})); });
}

std::shared_ptr<Allocator> pool_of_many_pages(bool views) {
  return must(BfcAllocator::create(open(MemoryType::kDevice),
                                   {.limit = {2 * kConformanceLimit}, .views = views}));
}

TEST(CudaRandomPrograms, CrowdedWithViews) {
  EXPECT_GT(run_programs([] { return pool_of_many_pages(true); }, true), 30u);
}

TEST(CudaRandomPrograms, CrowdedWithoutViews) {
  EXPECT_EQ(run_programs([] { return pool_of_many_pages(false); }, true), 0u);
}

TEST(CudaRandomPrograms, RegionsOfUnifiedMemory) {
  run_programs(
      [] { return must(BfcAllocator::create(open(MemoryType::kUnified), {{kConformanceLimit}})); });
}

TEST(CudaRandomPrograms, Direct) {
  run_programs([] { return must(make_cuda_direct_allocator(0, {kConformanceLimit})); });
}

}  // namespace
}  // namespace snugfit::test
