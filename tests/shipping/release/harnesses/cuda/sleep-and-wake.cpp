#include <cassert>
#include <snugfit/snugfit.hpp>

int main() {
  const auto pool = snugfit::make_cuda_pool(0).value();
  const auto stream = snugfit::Stream::create(pool->device()).value();
  const std::size_t weight_bytes = 8 * snugfit::kMiB;
  const std::size_t cache_bytes = 256 * snugfit::kMiB;

#include "fragment.inc"

  // The weights are awake, and the cache is asleep.
  assert(pool->stats().held_bytes >= weight_bytes);
  assert(pool->stats().held_bytes < cache_bytes);
  assert(pool->device()->fill(w, 0, weight_bytes, stream.native()));
  assert(stream.synchronize());
}
