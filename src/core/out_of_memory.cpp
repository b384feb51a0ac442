#include "snugfit/out_of_memory.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "snugfit/bytes.hpp"

namespace snugfit {
namespace {

constexpr std::size_t kHoldersShown = 5;

std::size_t minus(std::size_t from, std::size_t bytes) { return from - std::min(from, bytes); }

std::size_t unused_bytes(const OutOfMemoryReport& report) {
  return minus(report.held_bytes, report.live_bytes + report.padding_bytes);
}

std::string cause_of(const OutOfMemoryReport& report) {
  const std::string unused = format_bytes(unused_bytes(report));
  const std::size_t demand = report.live_bytes + report.requested_bytes;
  switch (report.cause) {
    case OutOfMemoryCause::kTooMuchLiveData:
      if (report.requested_bytes > report.limit_bytes) {
        return "too much live data. The request alone is larger than the limit.";
      }
      if (demand > report.limit_bytes) {
        return "too much live data. With the request it would pass the limit by " +
               format_bytes(demand - report.limit_bytes) + ".";
      }
      if (report.device_total_bytes != 0 && demand > report.device_total_bytes) {
        return "too much live data. With the request it would pass the size of the device.";
      }
      return "too much live data. Blocks come in units of 256 bytes, which adds " +
             format_bytes(report.padding_bytes + (0 - report.requested_bytes) % kMinAlignment) +
             " to it.";
    case OutOfMemoryCause::kFragmentation:
      return "fragmentation. " + unused + " is free in the pool, but the largest hole is " +
             format_bytes(report.largest_free_block) + ".";
    case OutOfMemoryCause::kPartlyUsedPages:
      if (unused_bytes(report) == 0) {
        return "partly used pages. Memory comes in whole pages, and those that the request needs "
               "pass the limit.";
      }
      return "partly used pages. Memory comes in whole pages, and " + unused +
             " is free only in pages that live blocks share.";
    case OutOfMemoryCause::kOutsideMemory:
      if (!report.driver_refused) {
        return "memory taken outside the pool. Other allocators hold " +
               format_bytes(report.shared_bytes) + " of the same budget.";
      }
      return "memory taken outside the pool. The driver refused although the limit has room.";
    case OutOfMemoryCause::kPendingFrees:
      return "pending frees. Queued work still uses " + format_bytes(report.pending_bytes) +
             " of freed memory, and this request may not wait for it.";
    case OutOfMemoryCause::kGraphMemory:
      return "graph memory. " + format_bytes(report.graph_bytes) +
             " is not live, but cannot move during a capture or while a graph owns it.";
    case OutOfMemoryCause::kAddressSpace:
      return "address space. The memory is there, but no run of free addresses fits the request.";
  }
  return "unknown.";
}

std::string advice_for(const OutOfMemoryReport& report) {
  switch (report.cause) {
    case OutOfMemoryCause::kTooMuchLiveData: {
      const bool device_has_room =
          report.device_free_bytes.value_or(0) + unused_bytes(report) >= report.requested_bytes;
      return std::string("keep less alive at once, for example with a smaller batch") +
             (device_has_room ? ", or raise the limit: the device has room." : ".");
    }
    case OutOfMemoryCause::kFragmentation:
      return report.could_map_pages
                 ? "use mode=pages, which moves free memory to where it is needed."
                 : "allocate long-lived blocks first, and reuse a few sizes.";
    case OutOfMemoryCause::kPartlyUsedPages:
      if (unused_bytes(report) == 0) {
        return "raise the limit to a whole number of pages, or ask for a little less.";
      }
      return report.could_shrink_handles
                 ? "lower largest_handle, or allocate long-lived blocks together."
                 : "allocate long-lived blocks together, or keep a little less alive.";
    case OutOfMemoryCause::kOutsideMemory:
      return "make the other users of the device hold less, or let them register a pressure "
             "callback.";
    case OutOfMemoryCause::kPendingFrees:
      return "synchronise the streams and try again, or allow host waits outside a capture.";
    case OutOfMemoryCause::kGraphMemory:
      return "release graphs that are no longer replayed, share one group between graphs, or trim "
             "before capturing.";
    case OutOfMemoryCause::kAddressSpace:
      return "ask for less alignment, release unused groups, or use mode=regions.";
  }
  return {};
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
  }
  return "unknown";
}

std::string explain(const OutOfMemoryReport& report) {
  std::string text = "out of memory: '" + detail::printable(report.allocator) + "' on " +
                     detail::printable(report.device) + " cannot allocate " +
                     format_bytes(report.requested_bytes) + " (" +
                     std::to_string(report.requested_bytes) + " bytes)\n";
  text += "  live " + format_bytes(report.live_bytes) + ", held " +
          format_bytes(report.held_bytes) + ", limit " + format_bytes(report.limit_bytes);
  if (report.device_free_bytes) {
    text += "; the device has " + format_bytes(*report.device_free_bytes) + " free";
    if (report.device_total_bytes != 0) text += " of " + format_bytes(report.device_total_bytes);
  }
  text += "\n  Cause: " + cause_of(report) + "\n";
  if (!report.holders.empty()) text += "  Largest holders:\n";
  for (std::size_t index = 0; index < std::min(report.holders.size(), kHoldersShown); ++index) {
    const Holder& holder = report.holders[index];
    text += "    " + format_bytes(holder.bytes) + " in " + std::to_string(holder.blocks) +
            (holder.blocks == 1 ? " block: " : " blocks: ") +
            (holder.tag == Tag() ? "(untagged)" : detail::printable(holder.tag.name())) + "\n";
  }
  return text + "  Advice: " + advice_for(report);
}

}  // namespace snugfit
