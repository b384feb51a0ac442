#pragma once

#include <limits>

#include "snugfit/snugfit.hpp"
#include "support/devices.hpp"

namespace snugfit::test {

inline constexpr std::int64_t kMost = std::numeric_limits<std::int64_t>::max();

inline std::shared_ptr<Allocator> pool_on(const std::string& device) {
  return must(make_allocator(must(parse_config("limit=256MiB,device=" + device)))).top;
}

class AdapterTest : public testing::Test {
 protected:
  void TearDown() override {
    EXPECT_EQ(pool->stats().live_blocks, 0U);
    EXPECT_EQ(device.violations(), kNoViolations);
  }
  void work_on(DeviceMemory<> memory, const Stream& on) {
    must(device.queue_work(on.native(), {memory.data(), memory.size()}));
  }

  std::shared_ptr<Allocator> pool = pool_on("simulated");
  SimulatedDevice& device = static_cast<SimulatedDevice&>(*pool->device());
  std::optional<Stream> stream = must(Stream::create(pool->device()));
  AllocatorAdapter adapter{pool, *stream};
};

/// A user's class that knows nothing of options.
class SourceWithoutOptions final : public DeviceMemoryAllocator {
 public:
  explicit SourceWithoutOptions(AllocatorAdapter inner) : inner_(std::move(inner)) {}

  Status deallocate(int ordinal, DeviceMemory<> memory) noexcept override {
    return inner_.deallocate(ordinal, memory);
  }
  Result<StreamRef> get_stream(int ordinal) const noexcept override {
    return inner_.get_stream(ordinal);
  }

  std::vector<bool> retries;  ///< Of each request.

 private:
  Result<OwningDeviceMemory> do_allocate(int ordinal, std::size_t bytes, bool retry,
                                         MemorySpace space) noexcept override {
    retries.push_back(retry);
    return inner_.allocate(ordinal, static_cast<std::int64_t>(bytes), retry, space);
  }

  AllocatorAdapter inner_;
};

}  // namespace snugfit::test
