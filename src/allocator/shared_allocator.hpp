#pragma once

#include <exception>
#include <memory>
#include <thread>
#include <utility>

#include "core/caller.hpp"
#include "device/host/worker.hpp"

namespace snugfit::detail {

/// An allocator's destructor waits for queued work, which a host stream's own thread cannot do. So
/// if queued work drops the last reference, another thread runs the destructor.
template <typename T, typename... Arguments>
std::shared_ptr<T> make_shared_allocator(Arguments&&... arguments) {
  const auto destroy = [](T* allocator) noexcept {
    const Caller uninterrupted;  // Or memory would go under queued work.
    if (!Worker::runs_this_thread()) return delete allocator;
    try {
      std::thread([allocator] { delete allocator; }).detach();
    } catch (const std::exception&) {
      return;  // Better lost than freed under running work.
    }
  };
  return {new T(std::forward<Arguments>(arguments)...), destroy};
}

}  // namespace snugfit::detail
