#pragma once

#include <utility>

namespace snugfit::detail {

/// Tells this thread's allocators, through whatever wrappers, that a call is one half of a free
/// that had to wait for importers. Only the captures that were on at the first half keep the block.
class PutOffFree {
 public:
  enum class Half {
    kNeither,
    kAsked,  ///< A record_use that stands for the program's free.
    kMade,   ///< The deallocate, once the last importer has let go.
  };

  explicit PutOffFree(Half half) noexcept : outer_(std::exchange(current_, half)) {}
  PutOffFree(const PutOffFree&) = delete;
  PutOffFree& operator=(const PutOffFree&) = delete;
  ~PutOffFree() { current_ = outer_; }

  static bool is_being_asked() noexcept { return current_ == Half::kAsked; }
  static bool is_being_made() noexcept { return current_ == Half::kMade; }

 private:
  static inline constinit thread_local Half current_ = Half::kNeither;

  const Half outer_;
};

}  // namespace snugfit::detail
