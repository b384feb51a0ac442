#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "core/fork.hpp"
#include "core/status.hpp"
#include "snugfit/subscription.hpp"

namespace snugfit::detail {

/// Marks a callback as running on this thread, for as long as it lives.
class CallOfThisThread {
 public:
  explicit CallOfThisThread(const void* callback) noexcept;
  CallOfThisThread(const CallOfThisThread&) = delete;
  CallOfThisThread& operator=(const CallOfThisThread&) = delete;
  ~CallOfThisThread();

  static int count(const void* callback) noexcept;

 private:
  const void* const callback_;
  const CallOfThisThread* const outer_;
};

/// Callbacks that run under no lock, and whose removal waits for calls in progress. Visiting
/// allocates nothing.
template <typename Callback>
class CallbackList {
 public:
  std::uint64_t add(Callback callback) {
    auto entry = std::make_shared<Entry>(std::move(callback));
    const std::lock_guard lock(mutex_);
    entry->id = ++last_id_;
    entries_.push_back(entry);
    return entry->id;
  }

  void remove(std::uint64_t id) noexcept {
    std::shared_ptr<Entry> entry;
    {
      const std::lock_guard lock(mutex_);
      const auto found = first_after(id - 1);
      entry = std::move(*found);
      entries_.erase(found);
      entry->is_removed = true;
    }
    // A call that was running when the process forked has no thread here to finish it.
    const int own_calls = CallOfThisThread::count(entry.get());  // A callback may remove itself.
    while (entry->running > own_calls && entry->generation == fork_generation())
      std::this_thread::yield();
  }

  /// Calls `visitor` on each callback, oldest first, until it returns true.
  template <typename Visitor>
  bool visit(Visitor&& visitor) {
    return visit_at_length(
        [&](const Callback& callback, const std::atomic<bool>&) { return visitor(callback); });
  }

  /// The same for a visitor that makes many calls, and is shown when it must stop.
  template <typename Visitor>
  bool visit_at_length(Visitor&& visitor) {
    for (std::uint64_t id = 0;;) {
      const std::shared_ptr<Entry> entry = enter_after(id);
      if (!entry) return false;
      const CallOfThisThread call(entry.get());
      const ScopeExit leave([&] { --entry->running; });
      if (visitor(entry->callback, entry->is_removed)) return true;
      id = entry->id;
    }
  }

 private:
  struct Entry {
    explicit Entry(Callback given) : callback(std::move(given)) {}
    Callback callback;
    std::uint64_t id = 0;
    std::uint64_t generation = 0;
    std::atomic<int> running{0};
    std::atomic<bool> is_removed{false};
  };

  auto first_after(std::uint64_t id) {
    return std::partition_point(entries_.begin(), entries_.end(),
                                [id](const auto& entry) { return entry->id <= id; });
  }

  std::shared_ptr<Entry> enter_after(std::uint64_t id) {
    const std::lock_guard lock(mutex_);
    const auto next = first_after(id);
    if (next == entries_.end()) return nullptr;
    Entry& entry = **next;
    if (std::exchange(entry.generation, fork_generation()) != fork_generation()) entry.running = 0;
    ++entry.running;
    return *next;
  }

  ForkSafeMutex mutex_{LockRank::kLeaf};
  std::vector<std::shared_ptr<Entry>> entries_;
  std::uint64_t last_id_ = 0;
};

/// The subscription keeps the list alive.
template <typename Callback>
Subscription subscribe(const std::shared_ptr<CallbackList<Callback>>& list, Callback callback) {
  const std::uint64_t id = list->add(std::move(callback));
  ScopeExit undo([&] { list->remove(id); });
  Subscription subscription([list, id] { list->remove(id); });
  undo.dismiss();
  return subscription;
}

}  // namespace snugfit::detail
