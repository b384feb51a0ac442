#include "snugfit/trace.hpp"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "allocator/refusal.hpp"
#include "allocator/request.hpp"
#include "core/status.hpp"
#include "trace/block_sizes.hpp"
#include "trace/origins.hpp"
#include "trace/rows.hpp"
#include "trace/texts.hpp"

namespace snugfit {
namespace {

using detail::catching;

constexpr std::size_t kMaxLiveBytes = std::size_t{1} << 62;
constexpr std::size_t kMaxWarnings = 100;

Error malformed(const std::string& message) { return Error(ErrorCode::kMalformedInput, message); }

Error past_limit(std::size_t limit, const char* what) {
  return malformed("a trace holds at most " + std::to_string(limit) + " " + what);
}

Error mistake(const TraceRow& row, const std::string& what) {
  return malformed(to_string(row.op) + (" of id " + std::to_string(row.id)) + what);
}

Error not_live(const TraceRow& row) {
  return mistake(row, ", which was never allocated or is already freed");
}

Status check_size(const TraceRow& row, TraceSize size, std::size_t alignment) {
  if (const Status valid = detail::check_request(size.bytes, alignment); !valid) {
    return malformed(valid.error().message());
  }
  if (size.max_bytes > kMaxRequestBytes) {
    return malformed("max_bytes " + std::to_string(size.max_bytes) +
                     " is larger than any address space");
  }
  if (size.max_bytes != 0 && size.bytes > size.max_bytes) {
    return mistake(row, " asks for " + std::to_string(size.bytes) +
                            " bytes, past its max_bytes of " + std::to_string(size.max_bytes));
  }
  return {};
}

/// Lets the next push_back not throw.
template <typename T>
void make_room(std::vector<T>& items) {
  if (items.size() == items.capacity()) items.reserve(std::max<std::size_t>(16, items.size() * 2));
}

}  // namespace

struct Trace::Data {
  /// Keeps ids that count up in neighbouring buckets, and scatters ids with any larger stride.
  struct IdHash {
    std::size_t operator()(std::uint64_t id) const noexcept {
      std::uint64_t high = (id >> 6) * 0x9e3779b97f4a7c15;
      high = (high ^ high >> 32) * 0xd6e8feb86659fd93;
      return (high >> 8) + (id & 63);
    }
  };

  struct Growable {
    std::uint32_t block = 0;
    std::size_t max_bytes = 0;
  };

  struct Member {
    std::uint32_t block = 0;
    std::uint32_t group = 0;
  };

  struct PerDevice {
    std::unordered_map<std::uint64_t, std::uint32_t, IdHash> live;  // From id to block.
    std::unordered_map<std::uint64_t, std::uint16_t, IdHash> streams;
    std::unordered_map<std::uint64_t, std::uint32_t, IdHash> groups;
  };

  Status append(const TraceRow& row) {
    if (events.size() + readings.size() >= kMaxTraceRows) return past_limit(kMaxTraceRows, "rows");
    if (row.device >= kMaxTraceDevices) return past_limit(kMaxTraceDevices, "devices, from 0 up");
    if (std::max(row.tag.size(), row.kind.size()) > kMaxTraceTagBytes)
      return past_limit(kMaxTraceTagBytes, "bytes in a tag");
    if (per_device.size() <= row.device) per_device.resize(row.device + 1);
    switch (row.op) {
      case TraceOp::kAlloc:
      case TraceOp::kFailed:
        return add_request(row);
      case TraceOp::kFree:
      case TraceOp::kUse:
        return add_free_or_use(row);
      case TraceOp::kResize:
      case TraceOp::kFailedResize:
        return add_resize(row);
      case TraceOp::kSleep:
      case TraceOp::kWake:
      case TraceOp::kFailedWake:
      case TraceOp::kKeep:
      case TraceOp::kUnkeep:
      case TraceOp::kRelease:
        return add_group_event(row);
      case TraceOp::kHeld:
      case TraceOp::kAvailable:
      case TraceOp::kCapacity:
      case TraceOp::kStep:
      case TraceOp::kMapped:
        readings.push_back({row.bytes, static_cast<std::uint32_t>(events.size()), row.op,
                            static_cast<std::uint8_t>(row.device)});
        if (row.op == TraceOp::kHeld) peak_held_bytes = std::max(peak_held_bytes, row.bytes);
        return {};
      case TraceOp::kNote:
        return notes.add(row.tag);
      case TraceOp::kFrame:
        return origins.add_frame(row);
      case TraceOp::kKind:
        return set_kind(row);
    }
    return malformed("no op has the number " + std::to_string(static_cast<int>(row.op)));
  }

  Status add_request(const TraceRow& row) {
    const std::size_t alignment = std::max<std::size_t>(row.alignment, 1);
    SNUGFIT_TRY(check_size(row, {row.bytes, row.max_bytes}, alignment));
    if (block_bytes + row.bytes > kMaxLiveBytes) return past_limit(kMaxLiveBytes, "live bytes");
    SNUGFIT_TRY(origins.check_stack(row.stack));
    const std::uint32_t tag = tag_number(row.tag);
    const std::uint32_t group = group_number(row);
    const Result<std::uint16_t> stream = stream_number(row);
    if (!stream) return stream.error();
    make_room(events);
    make_room(blocks);
    make_room(devices);
    if (row.max_bytes != 0) make_room(growables);
    if (group != 0) make_room(members);

    const auto block = static_cast<std::uint32_t>(blocks.size());
    origins.set(block, row.stack, row.kind);
    if (row.op == TraceOp::kAlloc) {
      if (!per_device[row.device].live.emplace(row.id, block).second) {
        return malformed("alloc of id " + std::to_string(row.id) + ", which is already live");
      }
      block_bytes += row.bytes;
    }
    blocks.push_back({row.bytes, tag, static_cast<std::uint8_t>(std::countr_zero(alignment)),
                      static_cast<std::uint8_t>(row.device)});
    if (row.max_bytes != 0) growables.push_back({block, row.max_bytes});
    if (group != 0) members.push_back({block, group});
    events.push_back({block, *stream, row.op});
    count_live(row.op, group, {0, row.bytes});
    const auto place = std::lower_bound(devices.begin(), devices.end(), row.device);
    if (place == devices.end() || *place != row.device) devices.insert(place, row.device);
    return {};
  }

  Status add_group_event(const TraceRow& row) {
    if (row.group == 0) return malformed(to_string(row.op) + std::string(" names no pool_group"));
    SNUGFIT_TRY(add_request(
        {.op = row.op, .stream = row.stream, .device = row.device, .group = row.group}));
    if (row.op == TraceOp::kRelease) per_device[row.device].groups.erase(row.group);
    return {};
  }

  Status set_kind(const TraceRow& row) {
    const auto& live = per_device[row.device].live;
    const auto found = live.find(row.id);
    if (found == live.end()) return not_live(row);
    origins.set(found->second, origins.stack(found->second), row.kind);
    return {};
  }

  Status add_free_or_use(const TraceRow& row) {
    auto& live = per_device[row.device].live;
    const auto found = live.find(row.id);
    if (found == live.end()) return not_live(row);
    const std::size_t bytes = size_of(found->second).bytes;
    if (row.bytes != 0 && row.bytes != bytes) {
      const char* const was = resized.contains(found->second) ? "resized to " : "allocated with ";
      return mistake(row, " says " + std::to_string(row.bytes) + " bytes, but it was " + was +
                              std::to_string(bytes));
    }
    const Result<std::uint16_t> stream = stream_number(row);
    if (!stream) return stream.error();
    events.push_back({found->second, *stream, row.op});
    if (row.op == TraceOp::kFree) {
      count_live(row.op, group_of(found->second), {bytes, 0});
      resized.erase(found->second);
      live.erase(found);
      block_bytes -= bytes;
    }
    return {};
  }

  Status add_resize(const TraceRow& row) {
    const auto& live = per_device[row.device].live;
    const auto found = live.find(row.id);
    if (found == live.end()) return not_live(row);
    const std::uint32_t block = found->second;
    const TraceSize old = size_of(block);
    const TraceSize asked{row.bytes, row.max_bytes != 0 ? row.max_bytes : old.max_bytes};
    SNUGFIT_TRY(check_size(row, asked, 1));
    const std::size_t live_after = block_bytes - old.bytes + asked.bytes;
    if (live_after > kMaxLiveBytes) return past_limit(kMaxLiveBytes, "live bytes");
    const Result<std::uint16_t> stream = stream_number(row);
    if (!stream) return stream.error();
    make_room(events);
    make_room(resizes);

    if (row.op == TraceOp::kResize) {
      resized[block] = asked;
      block_bytes = live_after;
    }
    resizes.push_back(asked);
    events.push_back({block, *stream, row.op});
    count_live(row.op, group_of(block), {old.bytes, asked.bytes});
    return {};
  }

  void count_live(TraceOp op, std::uint32_t group, detail::LiveChange of_block) {
    if (detail::is_failure(op)) return;
    const detail::LiveChange change = group_bytes.apply(op, group, of_block);
    live_bytes = live_bytes - change.lost + change.gained;
    if (live_bytes <= peak_live_bytes) return;
    peak_live_bytes = live_bytes;
    events_to_peak = events.size();
  }

  /// Of a live block, after the rows so far.
  TraceSize size_of(std::uint32_t block) const noexcept {
    const auto found = resized.find(block);
    return found != resized.end() ? found->second
                                  : TraceSize{blocks[block].bytes, max_bytes(block)};
  }

  std::size_t max_bytes(std::uint32_t block) const noexcept {
    const auto found = std::ranges::lower_bound(growables, block, {}, &Growable::block);
    return found != growables.end() && found->block == block ? found->max_bytes : 0;
  }

  std::uint32_t group_of(std::uint32_t block) const noexcept {
    const auto found = std::ranges::lower_bound(members, block, {}, &Member::block);
    return found != members.end() && found->block == block ? found->group : 0;
  }

  std::uint32_t tag_number(std::string_view name) {
    const bool had_overflowed = tags.has_overflowed();
    const std::uint32_t number = tags.number_of(name);
    if (tags.has_overflowed() && !had_overflowed) {
      warnings.push_back("the trace has more different tags than its limit; the rest count as " +
                         std::string(tags.name_of(number)));
    }
    return number;
  }

  std::uint32_t group_number(const TraceRow& row) {
    if (row.group == 0) return 0;
    group_bytes.make_room_for(group_count + 1);
    const auto [entry, is_new] = per_device[row.device].groups.emplace(row.group, group_count + 1);
    group_count += is_new ? 1 : 0;
    return entry->second;
  }

  Result<std::uint16_t> stream_number(const TraceRow& row) {
    auto& streams = per_device[row.device].streams;
    if (const auto found = streams.find(row.stream); found != streams.end()) return found->second;
    if (streams.size() == kMaxTraceStreams) return past_limit(kMaxTraceStreams, "streams");
    const auto number = static_cast<std::uint16_t>(streams.size());
    streams.emplace(row.stream, number);
    stream_count = std::max(stream_count, streams.size());
    return number;
  }

  std::vector<TraceEvent> events;
  std::vector<TraceBlock> blocks;
  // Apart from the events and blocks, so that a trace that resizes and groups nothing pays nothing.
  std::vector<TraceSize> resizes;
  std::vector<Growable> growables;                       // By block.
  std::vector<Member> members;                           // By block.
  std::unordered_map<std::uint32_t, TraceSize> resized;  // The live blocks that have been.
  std::vector<TraceReading> readings;
  detail::TraceNotes notes;
  std::vector<std::string> warnings;
  std::vector<std::uint32_t> devices;
  std::vector<PerDevice> per_device;
  detail::TraceTags tags;
  detail::TraceOrigins origins;
  detail::GroupBytes group_bytes;
  std::uint32_t group_count = 0;
  std::size_t stream_count = 0;
  std::size_t block_bytes = 0;  // Awake or asleep.
  std::size_t live_bytes = 0;
  std::size_t peak_live_bytes = 0;
  std::size_t events_to_peak = 0;
  std::size_t peak_held_bytes = 0;
};

const char* to_string(TraceOp op) noexcept {
  switch (op) {
    case TraceOp::kAlloc:
      return "alloc";
    case TraceOp::kFree:
      return "free";
    case TraceOp::kUse:
      return "use";
    case TraceOp::kFailed:
      return "failed";
    case TraceOp::kHeld:
      return "held";
    case TraceOp::kAvailable:
      return "available";
    case TraceOp::kCapacity:
      return "capacity";
    case TraceOp::kNote:
      return "note";
    case TraceOp::kResize:
      return "resize";
    case TraceOp::kFailedResize:
      return "failed_resize";
    case TraceOp::kSleep:
      return "sleep";
    case TraceOp::kWake:
      return "wake";
    case TraceOp::kFailedWake:
      return "failed_wake";
    case TraceOp::kKeep:
      return "keep";
    case TraceOp::kUnkeep:
      return "unkeep";
    case TraceOp::kRelease:
      return "release";
    case TraceOp::kStep:
      return "step";
    case TraceOp::kMapped:
      return "mapped";
    case TraceOp::kFrame:
      return "frame";
    case TraceOp::kKind:
      return "kind";
  }
  return "unknown";
}

Trace::Trace() noexcept = default;
Trace::Trace(Trace&& other) noexcept = default;
Trace& Trace::operator=(Trace&& other) noexcept = default;
Trace::~Trace() = default;

const Trace::Data& Trace::data() const noexcept {
  static const Data empty;
  return data_ ? *data_ : empty;
}

Status Trace::append(const TraceRow& row) noexcept {
  return catching([&] {
    if (!data_) data_ = std::make_unique<Data>();
    return data_->append(row);
  });
}

Status Trace::add_warning(std::string_view text) noexcept {
  return catching([&]() -> Status {
    if (!data_) data_ = std::make_unique<Data>();
    if (data_->warnings.size() < kMaxWarnings) data_->warnings.emplace_back(text);
    return {};
  });
}

bool Trace::is_live(std::uint64_t id, std::uint32_t device) const noexcept {
  return device < data().per_device.size() && data().per_device[device].live.contains(id);
}

std::span<const TraceEvent> Trace::events() const noexcept { return data().events; }
std::span<const TraceBlock> Trace::blocks() const noexcept { return data().blocks; }
std::span<const TraceSize> Trace::resizes() const noexcept { return data().resizes; }
std::size_t Trace::max_bytes(std::uint32_t block) const noexcept { return data().max_bytes(block); }
std::uint32_t Trace::group(std::uint32_t block) const noexcept { return data().group_of(block); }
std::span<const TraceFrame> Trace::frames() const noexcept { return data().origins.frames(); }
std::uint32_t Trace::stack(std::uint32_t block) const noexcept {
  return data().origins.stack(block);
}
std::string_view Trace::kind(std::uint32_t block) const noexcept {
  return data().origins.kind(block);
}
std::span<const TraceReading> Trace::readings() const noexcept { return data().readings; }
const std::map<std::string, std::string>& Trace::notes() const noexcept {
  return data().notes.all();
}
std::span<const std::string> Trace::warnings() const noexcept { return data().warnings; }
std::span<const std::uint32_t> Trace::devices() const noexcept { return data().devices; }
std::size_t Trace::stream_count() const noexcept { return data().stream_count; }
std::size_t Trace::peak_live_bytes() const noexcept { return data().peak_live_bytes; }
std::size_t Trace::events_to_peak() const noexcept { return data().events_to_peak; }
std::size_t Trace::original_peak_held_bytes() const noexcept { return data().peak_held_bytes; }

std::string_view Trace::tag_name(std::uint32_t tag) const noexcept {
  return data().tags.name_of(tag);
}

Result<std::vector<Holder>> Trace::holders_after(std::size_t event_count) const noexcept {
  return catching([&]() -> Result<std::vector<Holder>> {
    detail::HolderTally tally;
    detail::for_each_live_block(*this, event_count, [&](std::uint32_t block, std::size_t bytes) {
      tally.add(Tag(tag_name(blocks()[block].tag)), bytes);
    });
    return tally.largest_first();
  });
}

Result<Trace> Trace::select_device(std::uint32_t device) const noexcept {
  return catching([&]() -> Result<Trace> {
    if (!std::binary_search(devices().begin(), devices().end(), device)) {
      return Error(ErrorCode::kNotFound,
                   "the trace has no events on device " + std::to_string(device));
    }
    Trace selected;
    SNUGFIT_TRY(detail::for_each_row(*this, [&](const TraceRow& row) {
      const bool is_of_all = row.op == TraceOp::kNote || row.op == TraceOp::kFrame;
      return row.device == device || is_of_all ? selected.append(row) : Status();
    }));
    for (const std::string& warning : warnings()) SNUGFIT_TRY(selected.add_warning(warning));
    return selected;
  });
}

}  // namespace snugfit
