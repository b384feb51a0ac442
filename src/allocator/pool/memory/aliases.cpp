#include "allocator/pool/memory/aliases.hpp"

#include <algorithm>

namespace snugfit::detail {

void Aliases::add(const Alias& alias) {
  Homes added{{home_of(alias), nullptr}};
  added.begin()->second = &by_address_.emplace(alias.at, alias).first->second;
  by_home_.merge(added);
  bytes_ += alias.home.size();
}

/// Leaves the alias only `home`, which may be empty.
void Aliases::narrow(Address address, Range home) noexcept {
  auto record = by_address_.extract(address);
  auto entry = by_home_.extract(home_of(record.mapped()));
  bytes_ -= record.mapped().home.size() - home.size();
  if (home.size() == 0) return;
  record.mapped() = record.mapped().showing(home);
  record.key() = record.mapped().at;
  entry.key() = home_of(record.mapped());
  entry.mapped() = &by_address_.insert(std::move(record)).position->second;
  by_home_.insert(std::move(entry));
}

void Aliases::split_at(Address address) {
  const Alias whole = std::prev(by_address_.upper_bound(address))->second;
  if (whole.at == address) return;
  const Address middle = whole.home.begin + (address - whole.at);
  add(whole.showing({middle, whole.home.end}));
  narrow(whole.at, {whole.home.begin, middle});
}

void Aliases::remove_front(Address address, std::size_t bytes) noexcept {
  const auto found = by_address_.find(address);
  if (found == by_address_.end()) return;
  narrow(address, {found->second.home.begin + bytes, found->second.home.end});
}

template <typename Visit>
void Aliases::for_each_showing(std::span<const Range> runs, Visit visit) const {
  for (auto next = by_home_.begin(); next != by_home_.end();) {
    const std::size_t reach = next->first.reach;
    const auto is_alike = [&] { return next != by_home_.end() && next->first.reach == reach; };
    for (auto run = runs.begin(); run != runs.end() && is_alike(); ++run) {
      if (next->first.begin + reach < run->begin)
        next = by_home_.lower_bound({reach, run->begin - reach});
      for (; is_alike() && next->first.begin < run->end; ++next) {
        const Alias& alias = *next->second;
        for (auto shown = run; shown != runs.end() && shown->begin < alias.home.end; ++shown) {
          visit(alias.showing(*shown));
        }
      }
    }
    next = by_home_.lower_bound({reach + 1});
  }
}

void Aliases::add_showing(std::span<const Range> runs, std::vector<Alias>& parts) const {
  for_each_showing(runs, [&](const Alias& part) { parts.push_back(part); });
}

std::optional<Address> Aliases::address_of(Range handle) const noexcept {
  std::optional<Address> address;
  for_each_showing({&handle, 1}, [&](const Alias& part) { address = part.at; });
  return address;
}

std::vector<Range> Aliases::homes_of(Range range) const {
  std::vector<Range> homes;
  if (range.size() == 0) return homes;
  for (auto next = std::prev(by_address_.upper_bound(range.begin));
       next != by_address_.end() && next->first < range.end; ++next) {
    const Alias& alias = next->second;
    homes.push_back({alias.home.begin + minus(range.begin, alias.at),
                     alias.home.end - minus(alias.range().end, range.end)});
  }
  return homes;
}

const Alias* Aliases::first_in(Range slot) const noexcept {
  const auto first = by_address_.lower_bound(slot.begin);
  return first != by_address_.end() && first->first < slot.end ? &first->second : nullptr;
}

Address Aliases::end_in(Range slot) const noexcept {
  if (first_in(slot) == nullptr) return slot.begin;
  return std::prev(by_address_.lower_bound(slot.end))->second.range().end;
}

}  // namespace snugfit::detail
