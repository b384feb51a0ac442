#include "allocator/pool/policy/views.hpp"

#include <map>

namespace snugfit::detail {
namespace {

bool adjoin(const Alias& left, const Alias& right) noexcept {
  return left.view == right.view && left.range().end == right.at;
}

/// The home bytes of a growing stretch. A view may map a handle twice, but a block cannot have it
/// twice.
class Homes {
 public:
  bool try_add(Range home) {
    const auto after = ends_.lower_bound(home.end);
    if (after != ends_.begin() && std::prev(after)->second > home.begin) return false;
    ends_.emplace_hint(after, home.begin, home.end);
    return true;
  }
  void remove(Range home) noexcept { ends_.erase(home.begin); }

 private:
  std::map<Address, Address> ends_;
};

/// The part of `alias` that lies under `block`.
Alias under(const Alias& alias, Range block) noexcept {
  const Range range = alias.range();
  return alias.showing({alias.home.begin + (std::max(block.begin, range.begin) - range.begin),
                        alias.home.begin + (std::min(block.end, range.end) - range.begin)});
}

/// The lowest place in adjoining aliases, which is also the oldest.
std::vector<Alias> first_fit(std::span<const Alias> run, const Shape& shape) {
  Homes homes;
  std::size_t last = 0;  // Those from `first` up to this one are in `homes`.
  for (std::size_t first = 0; first < run.size(); ++first) {
    const Address start = align_up(run[first].at, shape.alignment);
    const Range block{start, start + shape.size};
    if (block.end > range_of(run).end) break;
    last = std::max(last, first);
    while (run[last].range().end < block.end && homes.try_add(run[last].home)) ++last;
    if (run[last].range().end >= block.end && homes.try_add(under(run[last], block).home)) {
      std::vector<Alias> pieces;
      for (const Alias& alias : run.subspan(first, last + 1 - first)) {
        if (alias.range().end > block.begin) pieces.push_back(under(alias, block));
      }
      return pieces;
    }
    homes.remove(run[first].home);
  }
  return {};
}

}  // namespace

std::vector<Alias> oldest_fit(std::span<const Alias> free, const Shape& shape) {
  std::vector<Alias> best;
  for (std::size_t first = 0, end = 1; first < free.size(); first = end++) {
    while (end < free.size() && adjoin(free[end - 1], free[end])) ++end;
    if (!best.empty() && free[first].serial >= best.back().serial) continue;
    std::vector<Alias> fit = first_fit(free.subspan(first, end - first), shape);
    if (!fit.empty() && (best.empty() || fit.back().serial < best.back().serial)) best.swap(fit);
  }
  return best;
}

std::vector<Stretch> last_stretches(std::span<const Alias> free) {
  std::vector<Stretch> stretches;
  for (std::size_t end = 1; end <= free.size(); ++end) {
    if (end < free.size() && free[end].view == free[end - 1].view) continue;
    Homes homes;
    std::size_t first = end - 1;
    homes.try_add(free[first].home);
    while (first > 0 && adjoin(free[first - 1], free[first]) && homes.try_add(free[first - 1].home))
      --first;
    stretches.push_back(free.subspan(first, end - first));
  }
  return stretches;
}

}  // namespace snugfit::detail
