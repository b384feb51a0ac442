#include "snugfit/out_of_memory.hpp"

#include <algorithm>

#include "core/address.hpp"
#include "core/text.hpp"
#include "snugfit/bytes.hpp"

namespace snugfit {
namespace {

using detail::minus;
using detail::round_up;
using Report = OutOfMemoryReport;

constexpr std::size_t kHoldersShown = 5;
constexpr std::size_t kNeighboursShown = 3;

struct Explanation {
  std::string cause;
  std::string advice;
};

std::string in_quotes(const std::string& name) { return "'" + detail::printable(name) + "'"; }

std::size_t sum(const std::vector<Tenant>& tenants, std::size_t Tenant::*figure) {
  std::size_t bytes = 0;
  for (const Tenant& tenant : tenants) bytes += tenant.*figure;
  return bytes;
}

/// Ends a piece of advice, with a limit that would do if the device has room for it.
std::string or_a_higher_limit(const Report& report) {
  const std::size_t limit = round_up(report.limit_bytes + report.shortfall_bytes, kMiB);
  const std::size_t more =
      minus(report.limit_bytes + report.shortfall_bytes, report.held_bytes + report.shared_bytes);
  if (report.limit_is_automatic || report.driver_refused || report.shortfall_bytes == 0 ||
      report.device_free_bytes.value_or(0) < more) {
    return ".";
  }
  return ", or raise the limit to " + std::to_string(limit / kMiB) + " MiB: the device has room.";
}

std::string less_of_it(const Report& report) {
  return report.live_bytes == 0 ? "ask for less at once, for example with a smaller batch"
                                : "keep less alive at once, for example with a smaller batch";
}

/// In a pool that is this full, tidier blocks would only put the failure off.
Explanation unless_nearly_full(const Report& report, Explanation explanation) {
  constexpr std::size_t kFullPercent = 97;
  const std::size_t percent = report.live_bytes / std::max<std::size_t>(report.room_bytes / 100, 1);
  if (percent < kFullPercent || percent > 100) return explanation;
  return {explanation.cause + " But live data fills " + std::to_string(percent) + "% of the room.",
          less_of_it(report) + or_a_higher_limit(report)};
}

Explanation explain_live_data(const Report& report) {
  const std::size_t total = report.device_total_bytes;
  const std::size_t most = std::min(report.room_bytes, total != 0 ? total : SIZE_MAX);
  const bool is_limited =
      !report.limit_is_automatic && (total == 0 || report.limit_bytes <= total) &&
      report.live_bytes + report.padding_bytes + report.padded_bytes > report.limit_bytes;
  const std::size_t bound = is_limited ? report.limit_bytes : most;
  const std::string name = is_limited ? "the limit" : "what the device can give";
  const std::size_t demand = report.live_bytes + report.requested_bytes;
  const std::size_t padding =
      report.padding_bytes + minus(report.padded_bytes, report.requested_bytes);
  const std::string ending = or_a_higher_limit(report);
  const std::string others = !is_limited && report.outside_bytes != 0
                                 ? " The driver, other libraries or other processes hold " +
                                       format_bytes(report.outside_bytes) + "."
                                 : "";
  if (report.requested_bytes > bound) {
    return {"too much live data. The request alone is larger than " + name + "." + others,
            "ask for less at once, for example with a smaller batch" + ending};
  }
  if (demand > bound) {
    return {"too much live data. With the request it would pass " + name + " by " +
                format_bytes(demand - bound) + "." + others,
            less_of_it(report) + ending};
  }
  if (demand + padding <= bound) {
    return {"too much live data, until another thread freed some just now.",
            "try again, or set retry_on_failure."};
  }
  if (demand + padding - report.red_zone_bytes <= bound) {
    return {"too much live data. The guard's red zones add " + format_bytes(report.red_zone_bytes) +
                " to it.",
            "lower red_zone, or turn the guard off" + ending};
  }
  return {
      "too much live data. Padding adds " + format_bytes(padding) +
          " to it: for alignment, or because a pool's blocks come in units of 256 bytes or more.",
      "join small blocks, or ask for less alignment" + ending};
}

Explanation explain_pages(const Report& report) {
  const std::size_t page = std::max<std::size_t>(report.page_bytes, 1);
  const std::size_t at_hand = report.bytes_at_hand;
  const std::size_t needed = at_hand + round_up(minus(report.padded_bytes, at_hand), page);
  const std::size_t left = minus(report.room_bytes, report.live_bytes + report.padding_bytes);
  const std::string ending = or_a_higher_limit(report);
  if (report.pinned_bytes <= at_hand || needed > left) {
    const std::size_t room = at_hand + detail::round_down(minus(left, report.pinned_bytes), page);
    const std::string less = room > 0 ? "ask for " + format_bytes(room) + " at most"
                             : report.live_bytes != 0
                                 ? less_of_it(report)
                                 : "leave it room for one page, or use mode=regions";
    return {"whole pages. Memory comes in pages of " + format_bytes(page) +
                ", so the request needs " + format_bytes(needed) + ", and there is room for " +
                format_bytes(room) + ".",
            less + ending};
  }
  return unless_nearly_full(report,
                            {"partly used pages. " + format_bytes(report.pinned_bytes) +
                                 " is free only in pages that live blocks share.",
                             (report.could_shrink_handles ? "lower largest_handle, or " : "") +
                                 std::string("allocate long-lived blocks together") + ending});
}

Explanation explain_fragmentation(const Report& report) {
  const std::string hole = format_bytes(report.largest_free_block);
  const std::size_t free = minus(report.held_bytes, report.live_bytes + report.padding_bytes);
  return {"fragmentation. " + format_bytes(free) + " is free in the pool, but " +
              (report.largest_free_block < report.requested_bytes
                   ? "the largest hole is " + hole + "."
                   : "no hole suits the request's alignment, group and stream."),
          (report.could_map_pages ? "use mode=pages, which maps free memory where it is needed"
                                  : "allocate long-lived blocks first, and reuse a few sizes") +
              or_a_higher_limit(report)};
}

/// What would make the neighbours hold less.
std::string advice_for_neighbours(const Report& report) {
  const std::vector<Tenant>& all = report.neighbours;
  const std::size_t live = sum(all, &Tenant::live_bytes) + sum(all, &Tenant::padding_bytes);
  const std::size_t pinned = sum(all, &Tenant::pinned_bytes);
  const std::size_t graphs = sum(all, &Tenant::graph_bytes);
  const std::size_t loose = minus(sum(all, &Tenant::held_bytes), live + pinned + graphs);
  if (loose >= report.shortfall_bytes) return "trim the other allocators, with a wait";
  if (loose + graphs >= report.shortfall_bytes) return "release the other allocators' graphs";
  if (loose + graphs + pinned >= report.shortfall_bytes)
    return "use one pool, whose blocks can fill each other's holes";
  return "keep less alive in all of them together";
}

Explanation explain_others(const Report& report) {
  const std::size_t theirs = sum(report.neighbours, &Tenant::held_bytes);
  const std::string ending = or_a_higher_limit(report);
  const std::string leaves = ", which leaves this one " + format_bytes(report.room_bytes) + ".";
  const std::string outside = format_bytes(report.outside_bytes);
  if (!report.device_is_short && minus(report.shared_bytes, theirs) > theirs) {
    return {"a shared budget. The program has charged " + format_bytes(report.shared_bytes) +
                " to it outside this allocator" + leaves,
            "give some of that back" + ending};
  }
  // The program can mend its own allocators, so those come first wherever that would be enough.
  if (theirs == 0 || (theirs < report.shortfall_bytes && theirs < report.outside_bytes)) {
    return {"memory taken outside the pool. Other processes and libraries hold " +
                (report.outside_bytes != 0 ? outside : "the rest") + " of the device" +
                (theirs != 0 ? ", and the allocators beside it " + format_bytes(theirs) : "") +
                leaves,
            "make the other users of the device hold less, or let those in this process register "
            "a pressure callback."};
  }
  return {"this process's other allocators. They hold " + format_bytes(theirs) + " of the same " +
              (report.device_is_short ? "device" : "budget") +
              (report.outside_bytes != 0 ? ", and others " + outside : "") + leaves,
          advice_for_neighbours(report) + ending};
}

Explanation explain_driver(const Report& report) {
  const std::string start = "the driver refused the request, ";
  const std::string reason = report.device_free_bytes ? "although it reports enough free"
                                                      : "and does not say how much it has free";
  if (report.page_bytes != 0) return {start + reason + ".", less_of_it(report) + "."};
  return {start + reason + ". It may cap the size of one allocation.",
          report.device_free_bytes
              ? "split the request into smaller blocks."
              : "split the request into smaller blocks, or keep less on the device."};
}

Explanation explain_addresses(const Report& report) {
  if (report.max_bytes != 0) {
    return {"address space. The driver would not reserve the block's max_bytes, " +
                format_bytes(report.max_bytes) + " of addresses.",
            (report.address_quota_bytes ? "raise the quota of addresses (ulimit -v), " : "") +
                std::string("lower max_bytes, or keep fewer blocks that have one.")};
  }
  if (report.address_quota_bytes && report.driver_refused) {
    return {"address space. The process has " + format_bytes(*report.address_quota_bytes) +
                " left of its quota of addresses.",
            "raise the quota (ulimit -v), or " + less_of_it(report) + "."};
  }
  return {"address space. The memory is there, but no run of free addresses fits the request.",
          (report.address_quota_bytes ? "raise the quota of addresses (ulimit -v), " : "") +
              std::string("ask for less alignment, release unused groups, or use mode=regions.")};
}

Explanation explain_optional(const Report& report) {
  const std::string why =
      report.cause == OutOfMemoryCause::kOptional ? "" : "too much live data, for ";
  return {why + "an optional request. Nothing was evicted for it, and it is " +
              format_bytes(report.shortfall_bytes) + " short.",
          "ask for less, or make the request one that is not optional."};
}

Explanation explain_cause(const Report& report) {
  switch (report.cause) {
    case OutOfMemoryCause::kTooMuchLiveData:
      return report.is_optional ? explain_optional(report) : explain_live_data(report);
    case OutOfMemoryCause::kFragmentation:
      return unless_nearly_full(report, explain_fragmentation(report));
    case OutOfMemoryCause::kPartlyUsedPages:
      return explain_pages(report);
    case OutOfMemoryCause::kOutsideMemory:
      return explain_others(report);
    case OutOfMemoryCause::kPendingFrees:
      return {"pending frees. Queued work still uses " + format_bytes(report.pending_bytes) +
                  " of freed memory, and this request may not wait for it.",
              "synchronise the streams and try again, or allow host waits outside a capture."};
    case OutOfMemoryCause::kGraphMemory:
      return {"graph memory. " + format_bytes(report.graph_bytes) +
                  " is not live, but cannot move during a capture or while a graph owns it.",
              "release graphs that are no longer replayed, share one group between graphs, or trim "
              "before capturing."};
    case OutOfMemoryCause::kAddressSpace:
      return explain_addresses(report);
    case OutOfMemoryCause::kDriverRefusal:
      return explain_driver(report);
    case OutOfMemoryCause::kOptional:
      return explain_optional(report);
    case OutOfMemoryCause::kLargestAllocation:
      return {"the largest allocation. The device gives " +
                  format_bytes(report.largest_allocation_bytes) + " at most in one piece.",
              "split the request into smaller blocks."};
  }
  return {"unknown.", ""};
}

std::string list_neighbours(const Report& report) {
  std::string text;
  const std::size_t shown = std::min(report.neighbours.size(), kNeighboursShown);
  for (std::size_t index = 0; index < shown; ++index) {
    const Tenant& other = report.neighbours[index];
    text += "  Beside it, " + in_quotes(other.allocator) + ": live " +
            format_bytes(other.live_bytes) + ", held " + format_bytes(other.held_bytes) + "\n";
  }
  if (const std::size_t more = report.neighbours.size() - shown; more > 0)
    text += "  Beside it, " + std::to_string(more) + " more\n";
  return text;
}

/// The allocator's own and its neighbours', together.
std::string list_holders(const Report& report) {
  std::vector<std::pair<const Holder*, const Tenant*>> largest;
  const auto add = [&](const std::vector<Holder>& holders, const Tenant* owner) {
    for (std::size_t index = 0; index < std::min(holders.size(), kHoldersShown); ++index)
      largest.emplace_back(&holders[index], owner);
  };
  add(report.holders, nullptr);
  for (const Tenant& other : report.neighbours) add(other.holders, &other);
  std::ranges::stable_sort(largest, std::greater(),
                           [](const auto& each) { return each.first->bytes; });
  largest.resize(std::min(largest.size(), kHoldersShown));
  std::string text = largest.empty() ? "" : "  Largest holders:\n";
  for (const auto& [holder, owner] : largest) {
    text += "    " + format_bytes(holder->bytes) + " in " + std::to_string(holder->blocks) +
            (holder->blocks == 1 ? " block: " : " blocks: ") +
            (holder->tag == Tag() ? "(untagged)"
                                  : detail::printable(holder->tag.name(), detail::kShownTagBytes)) +
            (owner != nullptr ? ", beside it in " + in_quotes(owner->allocator) : "") + "\n";
  }
  return text;
}

}  // namespace

const char* to_string(OutOfMemoryCause cause) noexcept {
  switch (cause) {
    case OutOfMemoryCause::kTooMuchLiveData:
      return "too_much_live_data";
    case OutOfMemoryCause::kFragmentation:
      return "fragmentation";
    case OutOfMemoryCause::kPartlyUsedPages:
      return "partly_used_pages";
    case OutOfMemoryCause::kOutsideMemory:
      return "outside_memory";
    case OutOfMemoryCause::kPendingFrees:
      return "pending_frees";
    case OutOfMemoryCause::kGraphMemory:
      return "graph_memory";
    case OutOfMemoryCause::kAddressSpace:
      return "address_space";
    case OutOfMemoryCause::kDriverRefusal:
      return "driver_refusal";
    case OutOfMemoryCause::kOptional:
      return "optional";
    case OutOfMemoryCause::kLargestAllocation:
      return "largest_allocation";
  }
  return "unknown";
}

std::string explain(const OutOfMemoryReport& report) {
  std::string text = "out of memory: " + in_quotes(report.allocator) + " on " +
                     detail::printable(report.device) + " cannot allocate " +
                     format_bytes(report.requested_bytes) + " (" +
                     std::to_string(report.requested_bytes) + " bytes)\n";
  text += "  live " + format_bytes(report.live_bytes) + ", held " +
          format_bytes(report.held_bytes) + ", limit " + format_bytes(report.limit_bytes);
  if (report.device_free_bytes) {
    text += "; the device has " + format_bytes(*report.device_free_bytes) + " free";
    if (report.device_total_bytes != 0) text += " of " + format_bytes(report.device_total_bytes);
  }
  if (report.imported_bytes != 0) {
    text += "\n  Freed, but live until the processes that imported it let go: " +
            format_bytes(report.imported_bytes);
  }
  Explanation explanation = explain_cause(report);
  if (report.shortfall_bytes != 0 && report.imported_bytes >= report.shortfall_bytes)
    explanation.advice.insert(0, "have the importers close what has been freed, or ");
  return text + "\n" + list_neighbours(report) + "  Cause: " + explanation.cause + "\n" +
         list_holders(report) + "  Advice: " + explanation.advice;
}

}  // namespace snugfit
