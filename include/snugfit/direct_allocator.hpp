#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "snugfit/allocator.hpp"
#include "snugfit/budget.hpp"

namespace snugfit {

/// For DirectAllocator::create.
struct DirectOptions {
  Limit limit{};
  /// How long a request with retry_on_failure waits.
  std::chrono::milliseconds retry_time{10'000};
  std::string name = "direct";  ///< What failure reports call it.
};

/// One device allocation per request and no pooling, so that memory checkers see true bounds.
///
/// A request is padded only if it needs more alignment than the device gives. A freed block goes
/// back to the device once its streams' work has finished and no capture is in progress: during
/// the free if that is so already, and otherwise during a later call. A block that a capture
/// allocates, uses or frees is held until its graph dies.
class DirectAllocator : public Allocator {
 public:
  /// Builds exactly what `options` say. Unlike open_allocator, it does not read SNUGFIT_CONF.
  static Result<std::shared_ptr<DirectAllocator>> create(
      std::shared_ptr<Device> device, const DirectOptions& options = {}) noexcept;

 protected:
  DirectAllocator() = default;
};

}  // namespace snugfit
