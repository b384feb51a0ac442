// Multiplies matrices with cuBLAS on the caller's stream. The workspace comes from a scratch
// allocator, which frees it in stream order, so the launch need not wait for the product.
#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

#include "snugfit/cuda_allocators.hpp"
#include "snugfit/scratch.hpp"

namespace {

constexpr int kSize = 512;

void check(int status, const char* call) {
  if (status != 0) throw std::runtime_error(call + (" failed: " + std::to_string(status)));
}

template <typename T>
T check(snugfit::Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message());
  return *std::move(result);
}

void launch_square(cublasHandle_t blas, cudaStream_t stream, snugfit::ScratchAllocator& scratch,
                   const float* matrix, float* product) {
  const std::size_t wanted = 32 * snugfit::kMiB;
  const auto workspace =
      check(scratch.allocate(std::min(wanted, scratch.limit_bytes().value_or(wanted))));
  // In this order, because setting the stream resets the workspace.
  check(cublasSetStream(blas, stream), "cublasSetStream");
  check(cublasSetWorkspace(blas, workspace.data(), workspace.size()), "cublasSetWorkspace");
  const float one = 1;
  const float zero = 0;
  check(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, kSize, kSize, kSize, &one, matrix, kSize,
                    matrix, kSize, &zero, product, kSize),
        "cublasSgemm");
}

bool square_ones(const std::shared_ptr<snugfit::Allocator>& pool, cublasHandle_t blas,
                 cudaStream_t callers_stream) {
  const auto stream = check(snugfit::Stream::borrow(pool->device(), callers_stream));
  snugfit::AllocatorAdapter memory(pool, stream);
  std::vector<float> host(kSize * kSize, 1);
  const auto matrix = check(memory.allocate_array<float>(0, host.size()));
  const auto product = check(memory.allocate_array<float>(0, host.size()));

  check(cudaMemcpyAsync(matrix.data(), host.data(), matrix.size_bytes(), cudaMemcpyDefault,
                        callers_stream),
        "cudaMemcpyAsync");
  {
    snugfit::OwningScratchAllocator scratch(pool, stream, 16 * snugfit::kMiB);
    launch_square(blas, callers_stream, scratch, matrix.data<float>(), product.data<float>());
  }
  check(cudaMemcpyAsync(host.data(), product.data(), product.size_bytes(), cudaMemcpyDefault,
                        callers_stream),
        "cudaMemcpyAsync");
  check(cudaStreamSynchronize(callers_stream), "cudaStreamSynchronize");
  return std::all_of(host.begin(), host.end(), [](float value) { return value == kSize; });
}

}  // namespace

int main() {
  try {
    const auto pool = check(snugfit::make_cuda_pool(0));
    cudaStream_t stream = nullptr;
    cublasHandle_t blas = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
    check(cublasCreate(&blas), "cublasCreate");
    const bool right = square_ones(pool, blas, stream);
    cublasDestroy(blas);
    cudaStreamDestroy(stream);
    std::printf("the product is %s\n", right ? "right" : "WRONG");
    return right ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
