#include "support/failing_heap.hpp"

#include <cstdlib>
#include <new>

void* operator new(std::size_t bytes) {
  using namespace snugfit::test;
  void* const memory = ++heap_calls != failing_heap_call ? std::malloc(bytes) : nullptr;
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept { return std::malloc(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
