#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

namespace snugfit::detail {

/// The order in which locks nest, outermost first. A thread may take, make or destroy a lock only
/// of a later rank than every lock it holds.
enum class LockRank { kRegistry, kWrapper, kAllocator, kShard, kTimeline, kDevice, kLeaf };

/// Rises by one in each forked child, so state can tell that it was inherited.
std::uint64_t fork_generation() noexcept;

/// Runs hooks around fork(): `before` in rank order, then one of the others in reverse. Declare it
/// after everything that its hooks use.
class ForkHooks {
 public:
  using Hook = void (*)(void* context);

  ForkHooks(LockRank rank, void* context, Hook before, Hook in_parent, Hook in_child) noexcept;
  ForkHooks(const ForkHooks&) = delete;
  ForkHooks& operator=(const ForkHooks&) = delete;
  ~ForkHooks();

 private:
  friend struct ForkRegistry;

  LockRank rank_;
  void* context_;
  Hook before_;
  Hook in_parent_;
  Hook in_child_;
  ForkHooks* previous_ = nullptr;
  ForkHooks* next_ = nullptr;
};

/// A mutex that fork() takes first, so that a child inherits whole state and no held lock.
class ForkSafeMutex : public std::mutex {
 public:
  explicit ForkSafeMutex(LockRank rank) noexcept
      : hooks_(rank, static_cast<std::mutex*>(this), &take, &give, &give) {}

 private:
  static void take(void* mutex) { static_cast<std::mutex*>(mutex)->lock(); }
  static void give(void* mutex) { static_cast<std::mutex*>(mutex)->unlock(); }

  ForkHooks hooks_;
};

/// The process's one T. It is never destroyed, since static objects and other threads may use it
/// during exit. A static local would not do: a child that is forked while one is made hangs on it.
template <typename T>
T& process_wide() {
  static constinit std::atomic<T*> only{nullptr};
  T* known = only.load(std::memory_order_acquire);
  if (known != nullptr) return *known;
  auto made = std::make_unique<T>();
  return only.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
}

}  // namespace snugfit::detail
