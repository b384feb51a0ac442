#pragma once

#include <utility>

#include "core/status.hpp"
#include "snugfit/allocator.hpp"

namespace snugfit::detail {

/// The request on whose behalf this thread runs pressure callbacks. It lets another allocator wait
/// for its own pending frees exactly when that request allows it.
struct Asker {
  const Allocator* allocator = nullptr;
  bool may_block = true;

  static Asker& current() noexcept {
    static thread_local Asker asker;
    return asker;
  }
};

/// Device::relieve_pressure on behalf of `asker`.
inline void relieve_pressure(const Asker& asker, std::size_t bytes,
                             const std::function<bool()>& satisfied) {
  const Asker outer = std::exchange(Asker::current(), asker);
  const ScopeExit restore([&] { Asker::current() = outer; });
  asker.allocator->device()->relieve_pressure(bytes, satisfied);
}

}  // namespace snugfit::detail
