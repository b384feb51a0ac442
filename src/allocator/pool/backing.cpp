#include "allocator/pool/backing.hpp"

#include <algorithm>

#include "allocator/pool/claim.hpp"
#include "allocator/pool/handle_policy.hpp"

#include "core/status.hpp"

namespace snugfit::detail {
namespace {

// Spares that are too large for one request usually fit a later one.
constexpr std::size_t kLargeSparesKept = 8;

}  // namespace

std::size_t room_for_pages(const PoolState& pool, bool driver_refused) {
  const std::size_t unspent = driver_refused ? 0 : pool.supply.budget().available_bytes();
  return std::min(unspent, kMaxRequestBytes) + pool.supply.spare_bytes();
}

Attempt make_room(PoolState& pool, std::size_t bytes) {
  if (!pool.may_give_back()) return Obstacle{};
  poll_all_streams(pool);
  std::vector<IdleUnit> idle = find_all_idle(pool);
  std::size_t finished = 0;
  std::size_t all = 0;
  for (const IdleUnit& unit : idle) {
    all += unit.range.size();
    if (unit.waits.empty()) finished += unit.range.size();
  }
  if (all < bytes) return Obstacle{};
  if (finished < bytes) return Obstacle{.wait = oldest_wait(idle)};
  SNUGFIT_TRY(evict_finished(pool, idle, bytes));
  return std::nullopt;
}

Backing::~Backing() {
  while (!mapped_.empty()) {
    Supply::UnitNode unit = mapped_.extract(mapped_.begin());
    (void)pool_.supply.unmap(unit.key(), unit.mapped().handle);
    pool_.supply.add_spare(std::move(unit));
  }
  while (!unmapped_.empty()) pool_.supply.add_spare(unmapped_.extract(unmapped_.begin()));
}

Attempt Backing::add_handle(Address address, std::size_t wanted, std::size_t gap_bytes) {
  Supply& supply = pool_.supply;
  const std::size_t page = pool_.page_bytes;
  const bool may_release = pool_.may_give_back();

  Supply::UnitNode unit = supply.take_spare(std::min(wanted, largest_handle_));
  if (unit.empty() && !may_release) unit = supply.take_spare(gap_bytes);
  while (unit.empty()) {
    const std::size_t unspent = supply.budget().available_bytes();
    wanted = std::min(wanted, largest_handle_);
    if (may_release && unspent < wanted) SNUGFIT_TRY(supply.release_spares(wanted - unspent));
    if (may_release && supply.spare_bytes() > kLargeSparesKept * pool_.largest_handle_bytes) {
      SNUGFIT_TRY(supply.release_spares(wanted));
    }
    wanted = std::min(wanted, round_down(supply.budget().available_bytes(), page));
    if (wanted == 0) return Obstacle{};
    Result<Supply::UnitNode> created = supply.create_handle(wanted);
    if (created) {
      unit = std::move(*created);
    } else if (created.error().code() != ErrorCode::kOutOfMemory) {
      return created.error();
    } else if (may_release && supply.spare_bytes() > 0) {
      SNUGFIT_TRY(supply.release_spares(wanted));
    } else if (wanted > page) {
      largest_handle_ = round_up(wanted / 2, page);
    } else {
      pool_.refused_at = supply.held_bytes.load();
      return Obstacle{.driver_refused = true};
    }
  }
  unit.key() = address;
  unmapped_.insert(std::move(unit));
  return std::nullopt;
}

Attempt Backing::fill(const Arena& arena, const std::vector<Range>& gaps, Range block) {
  for (const Range& gap : gaps) {
    Attempt added = add_handles(arena, gap, block);
    if (!added || *added) return added;
  }
  return map(gaps);
}

Attempt Backing::add_handles(const Arena& arena, Range gap, Range block) {
  while (gap.size() > 0) {
    Attempt added = add_handle(gap.begin, next_handle_bytes(pool_, arena, gap, block), gap.size());
    if (!added || *added) return added;
    gap.begin += unmapped_.at(gap.begin).handle.bytes;
  }
  return std::nullopt;
}

Attempt Backing::map(const std::vector<Range>& gaps) {
  for (const Range& gap : gaps) {
    const auto first = unmapped_.find(gap.begin);
    const auto end = unmapped_.lower_bound(gap.end);
    if (const Status status = pool_.supply.map(first, end); !status) {
      if (status.error().code() != ErrorCode::kOutOfMemory) return status.error();
      return Obstacle{.driver_refused = true};
    }
    for (auto unit = first; unit != end;) mapped_.insert(unmapped_.extract(unit++));
  }
  return std::nullopt;
}

Status subdivide(PoolState& pool, const IdleUnit& unit, std::size_t piece_bytes) {
  Arena& arena = *unit.arena;
  std::optional<Claim> claim;
  claim_unit(unit, claim);
  if (!claim) return {};
  SNUGFIT_TRY(
      pool.supply.unmap_to_spare(unit.range.begin, arena.units.at(unit.range.begin).handle));
  ScopeExit leave_hole([&] { claim->end_as_hole(); });
  SNUGFIT_TRY(pool.supply.release_spares(unit.range.size()));
  Backing backing(pool, piece_bytes);
  const Attempt attempt = backing.fill(arena, {unit.range}, unit.range);
  if (!attempt) return attempt.error();
  if (*attempt) return {};
  leave_hole.dismiss();
  const std::lock_guard lock(arena.shard->lock);
  arena.units.erase(unit.range.begin);
  arena.units.merge(backing.mapped());
  return {};
}

}  // namespace snugfit::detail
