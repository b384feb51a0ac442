#pragma once

#include "allocator/pool/engine/engine.hpp"

namespace snugfit::detail {

/// What every try at one request has in common: its room, and the steps from a claim to a block.
class Engine::Attempt {
 protected:
  /// A step gives nothing if the next one should be tried.
  using Rung = std::optional<Outcome>;

  Attempt(Engine& engine, Shard& shard, const Request& request, ArenaId arena) noexcept
      : engine_(engine), shard_(shard), request_(request), arena_(arena) {}

  /// A neighbour may have given memory back. Asking costs less than a stitch, a move or a host
  /// wait.
  bool finds_the_limit_higher() noexcept;
  /// A request that is about to fail reads its whole arena, and then polls all the others. False
  /// once there is nothing more to learn.
  bool look_everywhere();
  /// Nothing can help a request that does not fit beside the live bytes.
  bool is_hopeless() const noexcept;
  bool may_release_spares() const noexcept {
    return memory_.spare_bytes() > 0 && reclaimer_.may_give_back();
  }

  template <typename AnyClaim>
  void put_back(const AnyClaim& claim) noexcept {
    shard_.change([&](Books& books) { books.put_back(claim); });
  }

  /// Orders the request's stream after the work, and fills the gaps. Served if both are done.
  Rung prepare(const Waits& waits, std::span<const Range> gaps,
               const std::function<Status()>& last_step = {});

  /// Does that for a claim, and hands the block out or puts the claim back.
  template <typename AnyClaim>
  Rung finish(const AnyClaim& claim) {
    ScopeExit give_up([&] { put_back(claim); });
    Rung outcome = prepare(claim.waits, gaps_of(claim));
    if (!outcome || !is<Served>(*outcome)) return outcome;
    give_up.dismiss();
    shard_.change([&](Books& books) { books.hand_out(claim, request_); });
    return Served{claim.block.begin};
  }

  Engine& engine_;
  Memory& memory_ = engine_.memory();
  Reclaimer& reclaimer_ = engine_.reclaimer();
  Shard& shard_;
  Request request_;
  const ArenaId arena_;
  Room room_{memory_};
  Depth depth_ = Depth::kBounded;

 private:
  static std::span<const Range> gaps_of(const Claim& claim) noexcept { return claim.gaps; }
  static std::span<const Range> gaps_of(const ViewClaim&) noexcept { return {}; }
  Status queue_waits(const Waits& waits) const;

  bool has_followed_the_device_ = false;
  bool has_polled_everything_ = false;
};

}  // namespace snugfit::detail
