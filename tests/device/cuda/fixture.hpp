#pragma once

#include <memory>
#include <vector>

#include "snugfit/config.hpp"
#include "snugfit/cuda_allocators.hpp"
#include "snugfit/cuda_device.hpp"
#include "support/cuda_stand_in/fixture.hpp"
#include "support/results.hpp"

namespace snugfit::test {

namespace stand_in = cuda_stand_in;
using stand_in::ok;
using stand_in::overlap;

inline CUstream native(const Stream& stream) { return static_cast<CUstream>(stream.native()); }

inline constexpr std::size_t kBlock = 8 * kMiB;

inline StreamRef bare(CUstream stream) { return StreamRef::bare(stream); }

inline CUcontext current_context() {
  CUcontext context = nullptr;
  ok(cuCtxGetCurrent(&context));
  return context;
}

/// Makes a device's context current, for the driver calls that a test makes itself.
class InContext {
 public:
  explicit InContext(const CudaDevice& device) {
    ok(cuCtxPushCurrent(static_cast<CUcontext>(device.context())));
  }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() { cuCtxPopCurrent(nullptr); }
};

/// The shipped back end on the stand-in driver. No context is current unless a test makes it so,
/// and a test fails if it leaves anything in the driver.
class CudaTest : public stand_in::StandInTest {
 protected:
  ~CudaTest() override {
    device_.reset();
    const stand_in::Usage left = stand_in::usage();
    EXPECT_TRUE(left == stand_in::Usage{})
        << left.device_bytes << " bytes, " << left.reserved_bytes << " reserved, " << left.contexts
        << " contexts, " << left.abandoned << " abandoned";
  }

  static std::shared_ptr<CudaDevice> open(int ordinal, MemoryType type = MemoryType::kDevice) {
    return must(CudaDevice::open({ordinal, type}));
  }

  const std::shared_ptr<CudaDevice>& device() {
    if (!device_) device_ = open(0);
    return device_;
  }

  std::shared_ptr<BfcAllocator> pool(std::size_t limit) { return must(make_cuda_pool(0, {limit})); }
  Stream stream() { return must(Stream::create(device())); }

  /// A kernel that runs only once something blocks for it.
  void slow_fill(void* block, std::uint8_t value, std::size_t bytes, CUstream on) {
    must(device()->fill(block, value, bytes, on));
    const InContext in(*device());
    stand_in::stall(on);
  }

  bool holds(const void* block, std::uint8_t value, std::size_t bytes) {
    std::vector<std::uint8_t> read(bytes);
    must(device()->copy(read.data(), block, bytes, CopyKind::kDeviceToHost, {}));
    return read == std::vector<std::uint8_t>(bytes, value);
  }

  /// What the block's new owner writes on `on` is not overwritten by work queued earlier.
  bool keeps_new_bytes(void* block, std::size_t bytes, CUstream on) {
    must(device()->fill(block, 0xEE, bytes, on));
    must(device()->synchronize_stream(on));
    const InContext in(*device());
    ok(cuCtxSynchronize());
    return holds(block, 0xEE, bytes);
  }

 private:
  std::shared_ptr<CudaDevice> device_;
};

/// The same for each stack of allocators, with the context current.
class CudaStackTest : public CudaTest, public testing::WithParamInterface<const char*> {
 protected:
  std::shared_ptr<Allocator> make(std::size_t limit, const std::shared_ptr<Device>& on) {
    Config config = must(parse_config(std::string(GetParam()) + ",red_zone=0,quarantine=0"));
    config.pool.limit.bytes = limit;
    config.guard_options.on_finding = [](const GuardFinding& found) {
      EXPECT_EQ(found.fault, GuardFault::kLeak) << found.message;
    };
    return must(make_allocator(config, on)).top;
  }
  std::shared_ptr<Allocator> make(std::size_t limit) { return make(limit, device()); }

  const InContext in_{*device()};
};

}  // namespace snugfit::test

#define SNUGFIT_RUN_ON_EACH_STACK(Suite) \
  INSTANTIATE_TEST_SUITE_P(              \
      , Suite, testing::Values("mode=auto", "mode=regions", "allocator=direct", "guard=on"))
