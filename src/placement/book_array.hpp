#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <new>
#include <vector>

#include "snugfit/bytes.hpp"

namespace snugfit::detail {

/// Asks for huge pages under large arrays: with a million blocks the books are read at random, and
/// TLB misses would otherwise cost more than the reads.
template <typename T>
struct BookAllocator {
  using value_type = T;
  static constexpr std::size_t kHugePage = 2 * kMiB;

  BookAllocator() = default;
  template <typename U>
  BookAllocator(const BookAllocator<U>&) noexcept {}

  T* allocate(std::size_t count) {
    void* memory = ::operator new(count * sizeof(T), alignment(count));
#ifdef MADV_HUGEPAGE
    if (is_huge(count)) madvise(memory, count * sizeof(T) / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
    return static_cast<T*>(memory);
  }
  void deallocate(T* memory, std::size_t count) noexcept {
    ::operator delete(memory, alignment(count));
  }
  friend bool operator==(BookAllocator, BookAllocator) noexcept { return true; }

 private:
  static bool is_huge(std::size_t count) noexcept { return count * sizeof(T) >= kHugePage; }
  static std::align_val_t alignment(std::size_t count) noexcept {
    return std::align_val_t{is_huge(count) ? kHugePage : 64};
  }
};

template <typename T>
using BookArray = std::vector<T, BookAllocator<T>>;

}  // namespace snugfit::detail
