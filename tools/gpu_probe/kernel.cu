#include "kernel.hpp"

namespace gpu_probe {
namespace {

constexpr std::uint64_t kLongestPauseNanoseconds = 1'000'000'000;

__device__ std::uint64_t now() {
  std::uint64_t nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds)::"memory");
  return nanoseconds;
}

/// Lets the next launch begin, and waits for the last one. Ordinary launches pass straight through.
__device__ void take_turn() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
#endif
}

}  // namespace

extern "C" __global__ void run_task(Task task) {
  const std::uint64_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  const std::uint64_t pause = min(task.pause_nanoseconds, kLongestPauseNanoseconds);
  const std::uint64_t launched = now();
  take_turn();
  const std::uint64_t started = now();
  if (thread == 0 && pause != 0 && started - launched > pause / 2) {
    atomicAdd(&task.tally->early_starts, 1ULL);
  }
  // Unsigned, so a clock that jumps either way ends the pause.
  while (now() - started < pause) {
  }

  unsigned long long wrong = 0;
  const std::uint64_t stride = gridDim.x * blockDim.x * sizeof task.word;
  for (std::uint64_t offset = thread * sizeof task.word; offset < task.bytes; offset += stride) {
    const std::uint64_t base =
        offset / kStripeBytes % 2 == 0 ? task.even_address : task.odd_address;
    auto* const word = reinterpret_cast<std::uint32_t*>(base + offset);
    if (task.writes) {
      *word = task.word;
    } else {
      wrong += *word != task.word;
    }
  }
  if (wrong != 0) atomicAdd(&task.tally->wrong_words, wrong);
}

}  // namespace gpu_probe
