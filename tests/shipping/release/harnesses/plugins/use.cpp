#include <cassert>
#include <snugfit/snugfit.hpp>

int main() {
  const auto pool = snugfit::open_allocator("device=./libacme.so,limit=80%").value().top;
  void* const block = pool->allocate(snugfit::kMiB).value();
  assert(pool->stats().live_bytes == snugfit::kMiB);
  assert(pool->deallocate(block));
}
