#include "trace/replay/checks.hpp"

#include <algorithm>
#include <cstring>
#include <iterator>

#include "core/status.hpp"
#include "core/text.hpp"

namespace snugfit::detail {
namespace {

constexpr std::size_t kCompareStepBytes = 4 * kMiB;

std::string describe(Address start, std::size_t bytes) {
  return "the block of " + std::to_string(bytes) + " bytes at " + format_address(to_pointer(start));
}

Error finding(const void* pointer, std::size_t bytes, const std::string& what) {
  return Error(ErrorCode::kCorruption, describe(to_address(pointer), bytes) + what);
}

/// Never 0, which is what fresh or discarded pages hold.
std::uint8_t pattern(std::uint32_t block) { return static_cast<std::uint8_t>(1 + block % 251); }

std::optional<NativeStream> native(const StreamRef& stream) {
  return stream.is_none() ? std::nullopt : std::optional(stream.native());
}

}  // namespace

Status PlacementCheck::learn_older_mappings(const Allocator& allocator) {
  if (!allocator.device()->info().maps_handles_twice) return {};
  const Result<Snapshot> snapshot = allocator.snapshot();
  if (!snapshot) return snapshot.error();
  mappings_.add_older(*snapshot);
  return {};
}

Status PlacementCheck::add(const void* pointer, std::size_t bytes, std::size_t alignment) {
  const Address start = to_address(pointer);
  alignment = std::max(alignment, kMinAlignment);
  if (start == 0) return finding(pointer, bytes, " is not memory");
  if (start % alignment != 0) {
    return finding(pointer, bytes, " is not aligned to " + std::to_string(alignment));
  }
  return resize(pointer, 0, bytes);
}

Status PlacementCheck::resize(const void* pointer, std::size_t old_bytes, std::size_t bytes) {
  const Address start = to_address(pointer);
  if (start + bytes < start) return finding(pointer, bytes, " is not memory");
  if (bytes <= old_bytes) {
    if (old_bytes != 0) ends_.erase(start);
    if (bytes != 0) ends_.emplace(start, start + bytes);
    return {};
  }
  const MappingWatch::Range gained{start + old_bytes, bytes - old_bytes};
  if (const auto other = block_in(gained)) return finding(pointer, bytes, " overlaps " + *other);
  ends_[start] = start + bytes;  // First, since a block could hold the same bytes twice.
  for (const MappingWatch::Range alias : mappings_.aliases_of(gained)) {
    if (const auto other = block_in(alias)) {
      return finding(pointer, bytes, " overlaps " + *other + " through a second address");
    }
  }
  return {};
}

std::optional<std::string> PlacementCheck::block_in(MappingWatch::Range range) const {
  const auto after = ends_.lower_bound(range.start + range.bytes);
  if (after == ends_.begin()) return std::nullopt;
  const auto& [start, end] = *std::prev(after);
  return end > range.start ? std::optional(describe(start, end - start)) : std::nullopt;
}

Status ContentsCheck::fill(std::uint32_t block, void* pointer, std::size_t from, std::size_t bytes,
                           const StreamRef& stream) {
  return device_.fill(to_pointer(to_address(pointer) + from), pattern(block), bytes - from,
                      native(stream));
}

Status ContentsCheck::compare(std::uint32_t block, const void* pointer, std::size_t from,
                              std::size_t bytes, const StreamRef& stream) {
  if (!stream.is_none()) SNUGFIT_TRY(device_.synchronize_stream(stream.native()));
  buffer_.resize(kCompareStepBytes);
  const std::uint8_t* const copy = buffer_.data();
  for (std::size_t offset = from; offset < bytes; offset += kCompareStepBytes) {
    const std::size_t count = std::min(kCompareStepBytes, bytes - offset);
    SNUGFIT_TRY(device_.copy(buffer_.data(), to_pointer(to_address(pointer) + offset), count,
                             CopyKind::kDeviceToHost, std::nullopt));
    if (copy[0] == pattern(block) && std::memcmp(copy, copy + 1, count - 1) == 0) continue;
    while (buffer_[(offset - from) % kCompareStepBytes] == pattern(block)) ++offset;
    return finding(pointer, bytes, " was overwritten at offset " + std::to_string(offset));
  }
  return {};
}

}  // namespace snugfit::detail
