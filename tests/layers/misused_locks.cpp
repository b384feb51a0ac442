// Not built. `make lint` expects clang-tidy to find each of these three mistakes.
#include "allocator/pool/books/shards.hpp"

namespace snugfit::detail {

int reads_without_the_lock(Shard& shard) { return shard.value().waiters(); }

void keeps_the_lock(Shard& shard) { shard.lock(); }

void takes_the_lock_twice(Shard& shard) {
  shard.lock();
  shard.change([](Books&) {});
  shard.unlock();
}

}  // namespace snugfit::detail
