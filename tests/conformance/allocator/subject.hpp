#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "conformance/allocator/suite.hpp"
#include "snugfit/config.hpp"
#include "support/results.hpp"

namespace snugfit::test {

/// More than half the limit, so that a second such block needs the first one's memory.
inline constexpr std::size_t kLargeBlock = kConformanceLimit / 8 * 5;

/// One kind of allocator on one device.
class Subject {
 public:
  Subject(const ConformanceDevice& target, Config config);

  /// The allocators that one subject makes share a budget of kConformanceLimit.
  std::shared_ptr<Allocator> make(std::string_view more_options = "") const;
  const std::shared_ptr<Device>& device() const { return device_; }
  const Budget& budget() const { return *config_.pool.limit.budget; }

  /// Moves what bytes the device can. Where they are invented, it is still work that touches them.
  void fill(void* to, std::uint8_t value, std::size_t bytes, const StreamRef& stream = {}) const;
  void copy(void* to, const void* from, std::size_t bytes, const StreamRef& stream) const;
  /// True too if the device has no real bytes.
  bool holds(const void* block, std::uint8_t value, std::size_t bytes) const;
  std::function<void()> stall(const Stream& stream) const;

 private:
  const ConformanceDevice& target_;
  std::shared_ptr<Device> device_;
  Config config_;
};

struct Check {
  const char* name;
  void (*run)(const Subject&);
};

std::vector<Check> block_checks();
std::vector<Check> limit_checks();
std::vector<Check> process_checks();
/// Run only on devices that have streams.
std::vector<Check> stream_checks();

}  // namespace snugfit::test
