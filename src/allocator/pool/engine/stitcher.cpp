#include "allocator/pool/engine/stitcher.hpp"

#include "allocator/pool/policy/sizes.hpp"

namespace snugfit::detail {
namespace {

std::size_t bytes_to_stitch(const Request& request) noexcept {
  return request.size + request.slack();
}

std::size_t total_bytes(std::span<const Range> handles) noexcept {
  std::size_t bytes = 0;
  for (const Range& handle : handles) bytes += handle.size();
  return bytes;
}

}  // namespace

/// What the views show of the surveyed memory, by address.
std::vector<Alias> Stitcher::free_aliases() const {
  std::vector<Alias> free;
  memory_.aliases().add_showing(survey_.runs, free);
  std::ranges::sort(free, {}, &Alias::at);
  return free;
}

/// The same for the end of one view, once the plan is carried out.
std::vector<Alias> Stitcher::free_aliases(const Plan& plan) const {
  std::vector<Alias> free;
  for (const std::vector<Alias>* aliases : {&plan.tail, &plan.added}) {
    for (const Alias& alias : *aliases) {
      for (auto run = std::ranges::upper_bound(survey_.runs, alias.home.begin, {}, &Range::end);
           run != survey_.runs.end() && run->begin < alias.home.end; ++run) {
        free.push_back(alias.showing(*run));
      }
    }
  }
  return free;
}

/// Surveys, chooses and claims under one hold of the shard's lock.
template <typename FreeAliases>
std::optional<ViewClaim> Stitcher::claim_among(const Search& search, FreeAliases free_aliases) {
  const Request& request = search.request;
  return search.shard.change([&](Books& books) -> std::optional<ViewClaim> {
    books.list_free_memory(request, search.depth, survey_);
    const std::vector<Alias> pieces = oldest_fit(free_aliases(), {request.size, request.alignment});
    if (pieces.empty()) return std::nullopt;
    return books.claim_in_view(survey_, pieces, request);
  });
}

std::optional<ViewClaim> Stitcher::claim(const Search& search) {
  if (memory_.aliases().empty()) return std::nullopt;
  return claim_among(search, [this] { return free_aliases(); });
}

std::vector<FreeHandle> Stitcher::free_handles(const Search& search) {
  search.shard.with(
      [&](Books& books) { books.list_free_memory(search.request, search.depth, survey_); });
  std::vector<FreeHandle> free = memory_.note_free_handles(survey_.runs, serial_);
  for (FreeHandle& each : free) each.needs_a_wait = overlaps_any(each.handle, survey_.behind_waits);
  return free;
}

bool Stitcher::would_do(const Search& search, std::size_t new_bytes) {
  const std::size_t bytes = bytes_to_stitch(search.request);
  return bytes <= new_bytes ||
         !handles_to_stitch(free_handles(search), bytes - new_bytes, {}).empty();
}

/// A job whose sizes vary asks for a little more than last time, and then maps only the difference.
Stitcher::Plan Stitcher::extend_a_view(const Search& search, std::span<const FreeHandle> free) {
  const std::size_t bytes = bytes_to_stitch(search.request);
  const std::vector<Alias> shown = free_aliases();
  Stretch longest;
  Range its_slot;
  for (const Stretch tail : last_stretches(shown)) {
    const Range range = range_of(tail);
    if (range.size() >= bytes || (!longest.empty() && range.size() <= range_of(longest).size()))
      continue;
    const Range slot =
        search.shard.with([&](Books& books) { return books.views().slot_at(range.begin); });
    if (range.end != memory_.aliases().end_in(slot) || range.begin + bytes > slot.end) continue;
    longest = tail;
    its_slot = slot;
  }
  if (longest.empty()) return {};
  const Range tail = range_of(longest);
  const std::vector<Range> handles = handles_to_stitch(free, bytes - tail.size(), longest);
  if (tail.end + total_bytes(handles) > its_slot.end) return {};
  return {aliases_of(handles, {its_slot.begin, tail.end, {}, serial_}),
          {longest.begin(), longest.end()}};
}

Stitcher::Plan Stitcher::start_a_view(const Search& search, std::span<const FreeHandle> free) {
  const std::vector<Range> handles = handles_to_stitch(free, bytes_to_stitch(search.request), {});
  if (handles.empty()) return {};
  const std::size_t bytes = total_bytes(handles);
  const auto slot_size = [&] {
    return slot_bytes(bytes, memory_.geometry().reserved.size(), addresses_.unlent_bytes());
  };
  reclaimer_.drop_views_until([&] { return slot_size() > 0; });
  const std::optional<Range> slot =
      slot_size() > 0 ? addresses_.lend(bytes, slot_size()) : std::nullopt;
  if (!slot) return {};
  ScopeExit undo([&] { addresses_.take_back(*slot); });
  Plan plan{aliases_of(handles, {slot->begin, slot->begin, {}, serial_}), {}, slot};
  search.shard.with([&](Books& books) {
    shards_.assign(*slot, books.index());
    books.views().open(*slot);
  });
  undo.dismiss();
  return plan;
}

Result<std::optional<ViewClaim>> Stitcher::stitch(const Search& search) {
  reclaimer_.drop_views_until(
      [&] { return memory_.aliases().bytes() <= most_alias_bytes(memory_.reach_bytes()); });
  const std::vector<FreeHandle> free = free_handles(search);
  Plan plan = extend_a_view(search, free);
  if (plan.added.empty()) plan = start_a_view(search, free);
  if (plan.added.empty()) return std::optional<ViewClaim>();
  ++serial_;
  ScopeExit close([&] {
    if (plan.new_slot) (void)catching([&] { return reclaimer_.drop_view(*plan.new_slot); });
  });
  // The place is found as later requests will find it, and claimed before the slow calls.
  std::optional<ViewClaim> claimed = claim_among(search, [&] { return free_aliases(plan); });
  if (!claimed) return claimed;
  if (const Status mapped = catching([&] { return memory_.map_again(plan.added); }); !mapped) {
    search.shard.change([&](Books& books) { books.put_back(*claimed); });
    return mapped.error();
  }
  close.dismiss();
  return claimed;
}

}  // namespace snugfit::detail
