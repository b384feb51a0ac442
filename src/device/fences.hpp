#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "snugfit/device.hpp"

namespace snugfit::detail {

/// A point in one stream's work. 0 is before all of it.
using Stamp = std::uint64_t;

/// An event that is released with its owner.
class OwnedEvent {
 public:
  OwnedEvent(Device& device, NativeEvent native) noexcept : device_(&device), native_(native) {}
  OwnedEvent(OwnedEvent&& other) noexcept
      : device_(std::exchange(other.device_, nullptr)), native_(other.native_) {}
  OwnedEvent& operator=(OwnedEvent&& other) noexcept {
    std::swap(device_, other.device_);
    std::swap(native_, other.native_);
    return *this;
  }
  ~OwnedEvent() {
    if (device_ != nullptr) device_->release_event(native_);
  }

  /// It stays readable after a move.
  NativeEvent native() const noexcept { return native_; }

 private:
  Device* device_;
  NativeEvent native_;
};

/// The recorded events of one timeline that are not known to have finished. The owner locks.
class Fences {
 public:
  struct Fence {
    /// For one who waits outside the lock, and so may outlast the fence.
    std::shared_ptr<const OwnedEvent> share() {
      if (!shared) shared = std::make_shared<OwnedEvent>(std::move(event));
      return shared;
    }

    Stamp covers;
    std::uint64_t age;  ///< In a process-wide order.
    OwnedEvent event;
    std::shared_ptr<const OwnedEvent> shared{};
    /// A later fence would cover that wait too, so none can stand in for this one.
    bool precedes_a_wait = false;
  };

  explicit Fences(Device& device) noexcept : device_(device) {}

  /// Adds the event that `record` gives.
  template <typename Record>
  Status add(Stamp covers, Record record) {
    if (fences_.size() == fences_.capacity()) fences_.reserve(2 * fences_.size() + 1);
    const Result<NativeEvent> native = record();
    if (!native) return native.error();
    fences_.push_back({covers, next_age(), {device_, *native}});
    return {};
  }
  /// The oldest that covers `stamp`, or null.
  Fence* covering(Stamp stamp) noexcept;
  Fence* newest() noexcept { return fences_.empty() ? nullptr : &fences_.back(); }

  /// Asks the driver for the latest stamp that has finished; 0 if none has.
  Stamp poll();
  void drop_through(Stamp finished) noexcept;

  bool is_crowded() const noexcept { return fences_.size() >= crowded_at_; }
  /// Drops every second fence for which a later one can stand in.
  void thin() noexcept;

 private:
  static constexpr std::size_t kFewestThatCrowd = 128;

  static std::uint64_t next_age() noexcept;

  Device& device_;
  std::vector<Fence> fences_;  // Oldest first.
  std::size_t crowded_at_ = kFewestThatCrowd;
};

}  // namespace snugfit::detail
