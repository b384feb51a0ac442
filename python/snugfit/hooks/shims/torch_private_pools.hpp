#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "snugfit/bfc_allocator.hpp"
#include "torch_errors.hpp"
#include "torch_sleep_groups.hpp"

namespace snugfit::hooks {

using c10::MempoolId_t;

/// PyTorch's private pools on one GPU: those of CUDA graphs, of torch.cuda.MemPool and of
/// snugfit.torch.group. Each is a group of the snugfit pool. The caller does the locking.
class PrivatePools {
 public:
  struct Pool {
    Group group{};  ///< None on the direct allocator.
    int uses = 0;
    bool is_mem_pool = false;
    bool is_native = false;  ///< Its new blocks come from PyTorch's own allocator.
    bool lends = false;      ///< Others may have its free blocks before they fail.
    bool is_kept_in_place = false;
    bool is_registered = false;      ///< With NCCL, by the addresses of its group's memory.
    bool outlives_its_uses = false;  ///< For tensors that must go on sleeping with their group.
    SleepGroup sleeps_with = 0;
  };

  explicit PrivatePools(std::shared_ptr<BfcAllocator> pool) : pool_(std::move(pool)) {}

  Pool& retain(MempoolId_t id) {
    auto found = pools_.find(id);
    if (found == pools_.end())
      found = pools_.emplace(id, Pool{pool_ ? checked(pool_->create_group()) : Group{}}).first;
    found->second.outlives_its_uses = false;
    ++found->second.uses;
    return found->second;
  }

  /// Gives the uses that are left.
  int release(MempoolId_t id) {
    TORCH_CHECK(use_count(id) > 0, "snugfit: releasing a private pool that is not in use");
    return --pools_.at(id).uses;
  }

  int use_count(MempoolId_t id) const {
    const auto found = pools_.find(id);
    return found == pools_.end() ? 0 : found->second.uses;
  }

  bool has(MempoolId_t id) const { return pools_.contains(id); }

  Pool& at(MempoolId_t id) {
    const auto found = pools_.find(id);
    TORCH_CHECK(found != pools_.end(), "snugfit: the private pool has been released");
    return found->second;
  }

  Group group_of(MempoolId_t id) {
    if (id == MempoolId_t()) return {};
    if (!pool_)
      unsupported("graphs and private pools on the direct allocator", "use allocator=pool");
    return at(id).group;
  }

  MempoolId_t id_of(Group group) const {
    for (const auto& [id, pool] : pools_) {
      if (pool.group == group && group != Group{}) return id;
    }
    return {};
  }

  /// Where a sleep group's tensors go that no other pool takes. It lasts as long as the process.
  MempoolId_t own_pool_of(SleepGroup sleep_group) {
    const MempoolId_t id(0, kPastPyTorchsIds + sleep_group);
    if (!pools_.contains(id)) retain(id).sleeps_with = sleep_group;
    return id;
  }

  /// For what a capture needs that must not sleep with its graph. It lasts as long as the graph's.
  MempoolId_t awake_twin_of(MempoolId_t graph) {
    const MempoolId_t id = twin_id(graph);
    if (use_count(id) == 0) retain(id);
    return id;
  }

  void keep_in_place(MempoolId_t id) {
    Pool& pool = at(id);
    if (!pool.is_kept_in_place && pool_) check(pool_->keep_in_place(pool.group, true));
    pool.is_kept_in_place = true;
  }

  /// NCCL registers a MemPool by its segments, and must find the same ones when it deregisters. So
  /// what it has stays as it is, and what comes later has segments that keep their bounds. False if
  /// there was nothing to do.
  bool begin_registration(MempoolId_t id) {
    if (use_count(id) == 0 || !at(id).is_mem_pool || at(id).is_registered) return false;
    TORCH_CHECK(at(id).sleeps_with == 0,
                "snugfit: a MemPool that sleeps with a group cannot be registered, as its memory "
                "changes at each wake");
    keep_in_place(id);
    return at(id).is_native = at(id).is_registered = true;
  }

  template <typename Predicate>
  std::vector<MempoolId_t> ids_where(Predicate holds) const {
    std::vector<MempoolId_t> ids;
    for (const auto& [id, pool] : pools_) {
      if (holds(pool)) ids.push_back(id);
    }
    return ids;
  }

  /// Unless it is in use again. One whose tensors sleep with a group gives up only its free memory.
  void forget_if_unused(MempoolId_t id, bool has_tensors) {
    const auto found = pools_.find(id);
    if (found == pools_.end() || found->second.uses > 0) return;
    Pool& pool = found->second;
    if (pool_ && pool.sleeps_with != 0 && has_tensors) {
      if (checked(pool_->is_asleep(pool.group))) return;
      check(pool_->keep_in_place(pool.group, false));
      pool.is_kept_in_place = false;
      pool.outlives_its_uses = true;
    } else {
      const Status released = pool_ ? pool_->release_group(pool.group) : Status();
      if (!released && released.error().code() == ErrorCode::kFailedPrecondition) return;
      pools_.erase(found);
      check(released);
    }
    if (use_count(twin_id(id)) == 0) return;
    release(twin_id(id));
    forget_if_unused(twin_id(id), false);
  }

 private:
  static constexpr std::uint64_t kPastPyTorchsIds = std::uint64_t{1} << 48;

  static MempoolId_t twin_id(MempoolId_t id) { return {id.first + kPastPyTorchsIds, id.second}; }

  std::shared_ptr<BfcAllocator> pool_;
  std::map<MempoolId_t, Pool> pools_;
};

}  // namespace snugfit::hooks
