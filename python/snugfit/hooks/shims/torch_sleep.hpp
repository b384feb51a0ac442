#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "torch_gpu.hpp"

namespace snugfit::hooks {

/// The private pools, on all GPUs, that sleep and wake as one snugfit.torch.group.
class Sleepers {
 public:
  Sleepers(const std::vector<Gpu*>& gpus, SleepGroup group) : group_(group) {
    const auto belongs = [group](const PrivatePools::Pool& pool) {
      return pool.sleeps_with == group;
    };
    for (Gpu* const gpu : gpus) {
      gpu->with_pools([&](PrivatePools& pools) {
        const std::vector<MempoolId_t> ids = pools.ids_where(belongs);
        if (!ids.empty()) gpus_.push_back(gpu);
        for (const MempoolId_t& id : ids) members_.push_back({gpu, id, pools.group_of(id)});
      });
    }
  }

  Status sleep(SleepMode mode) {
    // A graph may be replayed on any stream, and a reader need not have been declared.
    for (Gpu* const gpu : gpus_) {
      if (!gpu->synchronize())
        return Error(ErrorCode::kCapturing, "a group cannot sleep during a graph capture");
      gpu->release_unused_pools();
    }
    // Contents that were discarded would not come back if a later member then refused.
    for (const Member& member : members_) {
      if (Status may = member.pool().check_sleep(member.group); !is_done(may)) return may;
    }
    Status slept =
        change_all([mode](const Member& member) { return member.sleep(mode); }, &Member::wake);
    if (slept || std::ranges::any_of(members_, &Member::is_asleep))
      SleepGroups::set_asleep(group_, true);
    return slept;
  }

  Status wake() {
    std::erase_if(members_, [](const Member& member) { return !member.is_asleep(); });
    Status woken = change_all(
        &Member::wake, [](const Member& member) { return member.sleep(SleepMode::kKeepContents); });
    if (woken) SleepGroups::set_asleep(group_, false);
    return woken;
  }

 private:
  struct Member {
    BfcAllocator& pool() const { return *gpu->stack().pool; }

    bool is_asleep() const {
      const Result<bool> asleep = pool().is_asleep(group);
      return asleep && *asleep;
    }
    Status sleep(SleepMode mode) const {
      gpu->show_as_asleep(id, true);
      Status slept = pool().sleep(group, mode);
      if (!is_asleep()) gpu->show_as_asleep(id, false);
      return slept;
    }
    Status wake() const {
      const History::Frames none;
      const Accounts::Cause cause(false, id, nullptr, none);
      Status woken = pool().wake(group);
      if (woken) gpu->show_as_asleep(id, false);
      return woken;
    }

    Gpu* gpu;
    MempoolId_t id;
    Group group;
  };

  /// A dead graph's pool may be released at any time, even by the wake of another.
  static bool is_done(const Status& status) {
    return status || status.error().code() == ErrorCode::kNotFound;
  }

  /// All of them or none, as far as the driver allows.
  template <typename Change, typename Undo>
  Status change_all(Change change, Undo undo) {
    const auto recount = c10::make_scope_exit([this] {
      for (Gpu* const gpu : gpus_) gpu->recount();
    });
    for (std::size_t done = 0; done < members_.size(); ++done) {
      Status changed = std::invoke(change, members_[done]);
      if (is_done(changed)) continue;
      for (const Member& member : std::span(members_).first(done)) {
        if (const Status undone = std::invoke(undo, member); !is_done(undone))
          Client::complain(undone);
      }
      return changed;
    }
    return {};
  }

  const SleepGroup group_;
  std::vector<Gpu*> gpus_;
  std::vector<Member> members_;
};

}  // namespace snugfit::hooks
