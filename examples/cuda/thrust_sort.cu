// Sorts on the GPU, with the keys and Thrust's temporary storage in a snugfit pool.
#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

#include <cstdio>

#include "snugfit/cuda_allocators.hpp"
#include "snugfit/thrust_allocator.hpp"

struct Scramble {
  __device__ unsigned operator()(unsigned index) const { return index * 2654435761u; }
};

int main() {
  const auto pool = snugfit::make_cuda_pool(0);
  if (!pool) {
    std::fprintf(stderr, "%s\n", pool.error().message());
    return 1;
  }

  const snugfit::ThrustAllocator<unsigned> allocator(*pool);
  thrust::device_vector<unsigned, snugfit::ThrustAllocator<unsigned>> keys(1 << 24, allocator);
  const auto policy = thrust::cuda::par(snugfit::ThrustAllocator<char>(allocator));
  thrust::tabulate(policy, keys.begin(), keys.end(), Scramble{});
  thrust::sort(policy, keys.begin(), keys.end());

  const bool sorted = thrust::is_sorted(policy, keys.begin(), keys.end());
  std::printf("%zu keys %s; the pool's peak was %s\n", keys.size(),
              sorted ? "sorted" : "NOT sorted",
              snugfit::format_bytes((*pool)->stats().peak_live_bytes).c_str());
  return sorted ? 0 : 1;
}
