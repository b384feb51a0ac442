#include <cstdio>
#include <snugfit/config.hpp>

int main() {
  const auto allocator = snugfit::open_allocator("limit=64MiB").value().top;
  void* block = allocator->allocate(1000).value();
  std::printf("live %zu\n", allocator->stats().live_bytes);
  return allocator->deallocate(block) ? 0 : 1;
}
