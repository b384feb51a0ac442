#pragma once

#include <functional>
#include <utility>

namespace snugfit {

/// Keeps a callback registered. Once it is destroyed or cancelled the callback is not called again,
/// and no other thread is running it. It may outlive what it came from.
class [[nodiscard]] Subscription {
 public:
  Subscription() noexcept = default;
  /// For a class that offers callbacks of its own: `cancel` is run once, to end the subscription.
  explicit Subscription(std::function<void()> cancel) noexcept : cancel_(std::move(cancel)) {}
  Subscription(Subscription&& other) noexcept { cancel_.swap(other.cancel_); }
  Subscription& operator=(Subscription other) noexcept {
    cancel_.swap(other.cancel_);
    return *this;
  }
  ~Subscription() { cancel(); }

  /// Ends it now. A second call does nothing.
  void cancel() noexcept {
    if (cancel_) std::exchange(cancel_, nullptr)();
  }

 private:
  std::function<void()> cancel_;
};

}  // namespace snugfit
