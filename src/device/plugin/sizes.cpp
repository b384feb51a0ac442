#include "device/plugin/sizes.hpp"

#include <bit>

namespace snugfit::detail {
namespace {

constexpr std::size_t kMinPageBytes = 4096;
constexpr std::size_t kMaxPageBytes = kGiB;

bool is_power_of_two_in(std::size_t value, std::size_t least, std::size_t most) {
  return std::has_single_bit(value) && value >= least && value <= most;
}

/// `fault` says what is wrong with an answer, or gives nothing. An answer of 0 leaves `size` alone.
template <typename Fault>
Status read_size(const PluginConnection& plugin, const char* what, std::size_t (*function)(void*),
                 std::size_t& size, Fault fault) {
  const Result<std::size_t> answer = plugin.ask(what, function);
  if (!answer) return answer.error();
  if (*answer == 0) return {};
  if (const std::string wrong = fault(*answer); !wrong.empty()) {
    return plugin.blame(ErrorCode::kMalformedInput, what,
                        "returned " + std::to_string(*answer) + ", which is " + wrong);
  }
  size = *answer;
  return {};
}

}  // namespace

Status read_plugin_sizes(const PluginConnection& plugin, DeviceInfo& info) {
  const auto page_fault = [](std::size_t bytes) -> std::string {
    if (is_power_of_two_in(bytes, kMinPageBytes, kMaxPageBytes)) return {};
    return "no power of two from 4 KiB to 1 GiB";
  };
  const auto alignment_fault = [&](std::size_t bytes) -> std::string {
    if (!is_power_of_two_in(bytes, kMinAlignment, kMaxBlockAlignment)) {
      return "no power of two from 256 B to 64 KiB; 0 gives every block 256";
    }
    if (info.page_bytes == 0 || bytes <= info.page_bytes) return {};
    return "more than a page of " + format_bytes(info.page_bytes);
  };
  const auto largest_fault = [&](std::size_t bytes) -> std::string {
    if (bytes < info.page_bytes) return "less than a page of " + format_bytes(info.page_bytes);
    if (bytes >= info.block_alignment) return {};
    return "less than the block alignment of " + format_bytes(info.block_alignment);
  };
#define SIZE(name) plugin, #name, plugin.table().name, info.name
  SNUGFIT_TRY(read_size(SIZE(page_bytes), page_fault));
  SNUGFIT_TRY(read_size(SIZE(block_alignment), alignment_fault));
  SNUGFIT_TRY(read_size(SIZE(largest_allocation_bytes), largest_fault));
#undef SIZE
  info.plain_alignment = info.block_alignment;
  return {};
}

}  // namespace snugfit::detail
