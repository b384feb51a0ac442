#include "allocator/guard/inspector.hpp"

#include <algorithm>
#include <cstring>

#include "core/status.hpp"
#include "core/text.hpp"

namespace snugfit {

const char* to_string(GuardFault fault) noexcept {
  switch (fault) {
    case GuardFault::kUnderrun:
      return "underrun";
    case GuardFault::kOverrun:
      return "overrun";
    case GuardFault::kWriteAfterFree:
      return "write_after_free";
    case GuardFault::kLeak:
      return "leak";
  }
  return "unknown";
}

namespace detail {
namespace {

// All ones is a NaN in binary16, bfloat16, binary32 and binary64 alike.
constexpr std::uint8_t kPoison = 0xff;
// Not the poison, so that copying unwritten bytes out of bounds shows too.
constexpr std::uint8_t kRedZone = 0xab;
constexpr std::size_t kStagingBytes = kMiB;

const char* summary(GuardFault fault) {
  switch (fault) {
    case GuardFault::kUnderrun:
      return "write before the start of";
    case GuardFault::kOverrun:
      return "write past the end of";
    case GuardFault::kWriteAfterFree:
      return "write after free to";
    case GuardFault::kLeak:
      break;
  }
  return "leak of";
}

}  // namespace

GuardFinding make_finding(GuardFault fault, const BlockInfo& block, std::ptrdiff_t offset) {
  GuardFinding finding{fault, block, offset, {}};
  finding.block.state = BlockState::kLive;
  finding.message = std::string(summary(fault)) + " block " + std::to_string(block.id) + " (" +
                    (block.tag == Tag() ? "untagged" : "'" + printable(block.tag.name()) + "'") +
                    ", " + std::to_string(block.requested_bytes) + " bytes at " +
                    format_address(block.address) + ")";
  if (fault != GuardFault::kLeak) finding.message += ", at offset " + std::to_string(offset);
  return finding;
}

Inspector::Span Inspector::front_zone(const Block& block) noexcept {
  const Address base = to_address(block.base);
  return {base, to_address(block.info.address) - base, kRedZone, GuardFault::kUnderrun};
}

Inspector::Span Inspector::body(const Block& block) noexcept {
  return {to_address(block.info.address), block.info.requested_bytes, kPoison,
          GuardFault::kWriteAfterFree};
}

Inspector::Span Inspector::back_zone(const Block& block) noexcept {
  const Address end = to_address(block.info.address) + block.info.requested_bytes;
  return {end, to_address(block.base) + block.base_bytes - end, kRedZone, GuardFault::kOverrun};
}

Status Inspector::fill(const Span& span) {
  if (span.bytes == 0) return {};
  if (device_.info().has_copies) {
    return transfers_.fill(to_pointer(span.start), span.pattern, span.bytes);
  }
  std::memset(to_pointer(span.start), span.pattern, span.bytes);
  return {};
}

Status Inspector::arm(const Block& block) {
  SNUGFIT_TRY(fill(front_zone(block)));
  SNUGFIT_TRY(fill(back_zone(block)));
  return fill(body(block));
}

void Inspector::try_arm_back_zone(Block& block) noexcept {
  if (!block.back_zone_after || !std::ranges::all_of(*block.back_zone_after, &PendingWork::poll))
    return;
  const Status armed = catching([&] { return fill(back_zone(block)); });
  if (armed) block.back_zone_after.reset();
  log_.note(armed);
}

void Inspector::poison_growth(const Block& block, std::size_t old_bytes) noexcept {
  Span growth = body(block);
  growth.start += old_bytes;
  growth.bytes -= old_bytes;
  log_.note(catching([&] { return fill(growth); }));
}

void Inspector::poison_freed(Block& block) noexcept {
  if (block.filled_at_free_in != fork_generation()) {
    const Status filled = catching([&] { return fill(body(block)); });
    if (!filled) block.guarded = false;  // Its bytes would read as a write after free.
    log_.note(filled);
  }
  inspect(block, kRedZones);
}

Status Inspector::queue_poison(const Block& block, NativeStream stream) const {
  return device_.fill(block.info.address, kPoison, block.info.requested_bytes, stream);
}

Result<std::optional<Address>> Inspector::first_damage(const Span& span) {
  for (std::size_t done = 0; done < span.bytes; done += kStagingBytes) {
    const std::size_t count = std::min(kStagingBytes, span.bytes - done);
    const auto* bytes = static_cast<const std::uint8_t*>(to_pointer(span.start + done));
    if (device_.info().has_copies) {
      if (staging_.size() < count) staging_.resize(count);
      SNUGFIT_TRY(transfers_.copy(staging_.data(), bytes, count, CopyKind::kDeviceToHost));
      bytes = staging_.data();
    }
    // Bytes that equal their own shift by one are all the same, and memcmp is fast.
    if (bytes[0] == span.pattern && std::memcmp(bytes, bytes + 1, count - 1) == 0) continue;
    std::size_t index = 0;
    while (index + 1 < count && bytes[index] == span.pattern) ++index;
    return span.start + done + index;
  }
  return std::nullopt;
}

Status Inspector::check(const Block& block, const Span& span) {
  const Result<std::optional<Address>> damage = first_damage(span);
  if (!damage) return damage.error();
  if (!damage->has_value()) return {};
  const auto offset = static_cast<std::ptrdiff_t>(**damage - to_address(block.info.address));
  log_.add(make_finding(span.fault, block.info, offset));
  return fill(span);
}

void Inspector::inspect(Block& block, Parts parts) noexcept {
  if (!block.guarded || block.is_shrinking) return;
  try_arm_back_zone(block);
  log_.note(catching([&]() -> Status {
    SNUGFIT_TRY(check(block, front_zone(block)));
    if (!block.back_zone_after) SNUGFIT_TRY(check(block, back_zone(block)));
    return parts == kRedZonesAndPoison ? check(block, body(block)) : Status();
  }));
}

}  // namespace detail
}  // namespace snugfit
