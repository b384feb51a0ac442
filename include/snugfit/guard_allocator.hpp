#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "snugfit/allocator.hpp"

namespace snugfit {

/// The kinds of bug that a GuardAllocator finds.
enum class GuardFault {
  kUnderrun = 1,        ///< A write before the block's start.
  kOverrun = 2,         ///< A write past the requested size.
  kWriteAfterFree = 3,  ///< Also the sign of a stream that was never named to record_use.
  kLeak = 4,            ///< The block is still live.
};

/// A lower-case name such as "write_after_free".
const char* to_string(GuardFault fault) noexcept;

/// One bug, and the block that it concerns.
struct GuardFinding {
  GuardFault fault = GuardFault::kOverrun;
  BlockInfo block;            ///< As it was while live.
  std::ptrdiff_t offset = 0;  ///< Of the first damaged byte from the block's start; 0 for a leak.
  std::string message;        ///< One line that names the block, its tag and the offset.
};

/// For GuardAllocator::create.
struct GuardOptions {
  /// On each side. The front one grows to a multiple of the request's alignment.
  std::size_t red_zone_bytes = kMinAlignment;
  /// Freed blocks are watched until later ones add up to this, or their memory is needed.
  std::size_t quarantine_bytes = 64 * kMiB;
  /// How long a request with retry_on_failure waits.
  std::chrono::milliseconds retry_time{10'000};
  /// Told of each finding, under no lock, and of leaks when the guard is destroyed. It must not
  /// throw. The default prints the message to standard error.
  std::function<void(const GuardFinding&)> on_finding{};
};

/// Finds memory bugs in the users of any allocator. Blocks get red zones and are filled with NaN
/// when allocated and when freed. A block is inspected once its streams' work has finished, so no
/// free waits. If that is during deallocate and there is damage, the block is freed all the same
/// and the call returns kCorruption.
///
/// Blocks of a group, and blocks allocated or freed during a capture, are checked for leaks only.
class GuardAllocator : public Allocator {
 public:
  /// Takes its memory from `inner`, which it keeps alive. Only blocks that are requested from the
  /// guard are watched.
  static Result<std::shared_ptr<GuardAllocator>> create(std::shared_ptr<Allocator> inner,
                                                        const GuardOptions& options = {}) noexcept;

  /// False if the device's bytes are out of reach, so that only leaks can be found.
  virtual bool checks_bytes() const noexcept = 0;
  /// Waits for the work on freed blocks, inspects all blocks, and returns the damage found since
  /// the last call (the first 1,000 findings). Damage is repaired, so each is found once.
  virtual Result<std::vector<GuardFinding>> check() noexcept = 0;
  /// The live blocks, largest first.
  virtual Result<std::vector<GuardFinding>> leaks() const noexcept = 0;

 protected:
  GuardAllocator() = default;
};

}  // namespace snugfit
