#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "torch_gpu.hpp"

namespace snugfit::hooks {

/// The live blocks of a private pool. torch.compile returns to one before it records a graph that
/// follows a replay, because replays allocate nothing and so leave the books behind.
class Checkpoint final : public caching::AllocatorState {
 public:
  Checkpoint(Gpu& gpu, MempoolId_t pool) : gpu_(gpu), pool_(std::move(pool)) {
    check_pool();
    blocks_ = gpu.blocks_in(pool_);
    native_state_ = gpu.native_pools().checkpoint(pool_);
  }

  /// Frees the pool's blocks, and brings back those of the checkpoint as `own(address)`.
  template <typename Own>
  caching::CheckpointDelta restore(Own own) const {
    check_pool();
    caching::CheckpointDelta delta;
    for (const Gpu::Block& block : gpu_.blocks_in(pool_)) {
      delta.ptrs_freed.push_back(block.address);
      gpu_.free(block.address);
    }
    std::vector<c10::DataPtr> native_blocks;  // What was only awaiting readers is freed with these.
    if (native_state_) {
      gpu_.synchronize();
      native_blocks = gpu_.native_pools().restore(native_state_);
    }
    for (const Gpu::Block& block : blocks_) {
      if (block.source == Gpu::Source::kNative) {
        const auto native = std::ranges::find(native_blocks, block.address, &c10::DataPtr::get);
        TORCH_CHECK(native != native_blocks.end(), "snugfit: a block of the checkpoint is gone");
        gpu_.adopt(block);
        native->release_context();
      } else {
        checked(gpu_.place(block));
      }
      delta.dataptrs_allocd.push_back(own(block.address));
    }
    return delta;
  }

 private:
  void check_pool() const {
    TORCH_CHECK(gpu_.with_pools([this](PrivatePools& pools) { return pools.use_count(pool_); }) > 0,
                "snugfit: the checkpoint's private pool is not in use");
  }

  Gpu& gpu_;
  const MempoolId_t pool_;
  std::vector<Gpu::Block> blocks_;
  std::shared_ptr<caching::AllocatorState> native_state_;
};

}  // namespace snugfit::hooks
