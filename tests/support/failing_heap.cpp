#include "support/failing_heap.hpp"

#include <algorithm>
#include <cstdlib>
#include <new>

void* operator new(std::size_t bytes, std::align_val_t alignment) {
  using namespace snugfit::test;
  const bool fails = ++heap_calls == failing_heap_call;
  if (fails && heap_stays_exhausted) ++failing_heap_call;
  void* memory = nullptr;
  const std::size_t aligned = std::max(static_cast<std::size_t>(alignment), sizeof memory);
  if (fails || posix_memalign(&memory, aligned, bytes) != 0) throw std::bad_alloc();
  return memory;
}
void* operator new(std::size_t bytes) {
  return operator new (bytes, std::align_val_t{__STDCPP_DEFAULT_NEW_ALIGNMENT__});
}
void* operator new[](std::size_t bytes) { return operator new(bytes); }
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept { return std::malloc(bytes); }
void* operator new[](std::size_t bytes, const std::nothrow_t&) noexcept {
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory, std::size_t) noexcept { std::free(memory); }
