#include "core/fork.hpp"

#include <pthread.h>

#include <atomic>
#include <cstddef>

namespace snugfit::detail {
namespace {

constexpr std::size_t kRankCount = static_cast<std::size_t>(LockRank::kLeaf) + 1;

// One list a rank: a thread that holds an outer lock can then still make an inner one while
// fork() waits for it.
struct Rank {
  std::mutex mutex;
  ForkHooks* first = nullptr;
};
constinit Rank ranks[kRankCount];
constinit std::atomic<std::uint64_t> generation{0};

}  // namespace

struct ForkRegistry {
  static void before() {
    for (Rank& rank : ranks) {
      rank.mutex.lock();
      for (ForkHooks* hooks = rank.first; hooks != nullptr; hooks = hooks->next_) {
        if (hooks->before_ != nullptr) hooks->before_(hooks->context_);
      }
    }
  }

  static void after(ForkHooks::Hook ForkHooks::*which) {
    for (std::size_t index = kRankCount; index-- > 0;) {
      for (ForkHooks* hooks = ranks[index].first; hooks != nullptr; hooks = hooks->next_) {
        if (hooks->*which != nullptr) (hooks->*which)(hooks->context_);
      }
      ranks[index].mutex.unlock();
    }
  }

  static void in_parent() { after(&ForkHooks::in_parent_); }

  static void in_child() {
    ++generation;
    after(&ForkHooks::in_child_);
  }

  static bool install() noexcept {
    static const bool installed = pthread_atfork(&before, &in_parent, &in_child) == 0;
    return installed;
  }
};

// Later, another thread's fork could come in the middle of it.
[[maybe_unused]] static const bool installed_on_loading = ForkRegistry::install();

std::uint64_t fork_generation() noexcept {
  ForkRegistry::install();
  return generation.load(std::memory_order_relaxed);
}

ForkHooks::ForkHooks(LockRank rank, void* context, Hook before, Hook in_parent,
                     Hook in_child) noexcept
    : rank_(rank), context_(context), before_(before), in_parent_(in_parent), in_child_(in_child) {
  ForkRegistry::install();
  Rank& list = ranks[static_cast<std::size_t>(rank_)];
  const std::lock_guard lock(list.mutex);
  next_ = list.first;
  if (next_ != nullptr) next_->previous_ = this;
  list.first = this;
}

ForkHooks::~ForkHooks() {
  Rank& list = ranks[static_cast<std::size_t>(rank_)];
  const std::lock_guard lock(list.mutex);
  (previous_ != nullptr ? previous_->next_ : list.first) = next_;
  if (next_ != nullptr) next_->previous_ = previous_;
}

}  // namespace snugfit::detail
