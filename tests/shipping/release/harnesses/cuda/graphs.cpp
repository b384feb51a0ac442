#include <cuda_runtime_api.h>

#include <cassert>
#include <snugfit/snugfit.hpp>

int main() {
  const auto pool = snugfit::make_cuda_pool(0).value();
  const auto stream = snugfit::Stream::create(pool->device()).value();
  const auto native = static_cast<cudaStream_t>(stream.native());
  cudaGraph_t captured = nullptr;

  // Does the work that the fragment leaves to its reader.
  const auto cudaStreamEndCapture = [&](cudaStream_t capturing, cudaGraph_t* graph) {
    void* const block = pool->allocate(snugfit::kMiB, {.stream = stream}).value();
    assert(pool->device()->fill(block, 0, snugfit::kMiB, stream.native()));
    assert(pool->deallocate(block, stream));
    assert(::cudaStreamEndCapture(capturing, graph) == cudaSuccess);
  };

#include "fragment.inc"

  assert(captured != nullptr);
  assert(stream.synchronize());
  assert(pool->trim().value() > 0);
  assert(pool->stats().held_bytes == 0);
}
