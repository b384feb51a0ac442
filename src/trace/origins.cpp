#include "trace/origins.hpp"

#include <string>

#include "core/status.hpp"

namespace snugfit::detail {

Status TraceOrigins::add_frame(const TraceRow& row) {
  if (frames_.size() >= kMaxTraceTexts) {
    return Error(ErrorCode::kMalformedInput,
                 "a trace holds at most " + std::to_string(kMaxTraceTexts) + " frames");
  }
  if (row.id != frames_.size() + 1) {
    return Error(ErrorCode::kMalformedInput,
                 "frames are numbered in order, so this one should be " +
                     std::to_string(frames_.size() + 1) + ", not " + std::to_string(row.id));
  }
  SNUGFIT_TRY(check_stack(row.stack));
  frames_.push_back({frame_texts_.name_of(frame_texts_.number_of(row.tag)), row.stack});
  return {};
}

Status TraceOrigins::check_stack(std::uint32_t stack) const {
  if (stack <= frames_.size()) return {};
  return Error(ErrorCode::kMalformedInput,
               "call_stack " + std::to_string(stack) + " names no earlier frame");
}

void TraceOrigins::set(std::uint32_t block, std::uint32_t stack, std::string_view kind) {
  if (stack == 0 && kind.empty() && block >= by_block_.size()) return;
  const Origin origin{stack, kinds_.number_of(kind)};
  if (block >= by_block_.size()) by_block_.resize(std::size_t{block} + 1);
  by_block_[block] = origin;
}

}  // namespace snugfit::detail
