#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "snugfit/trace.hpp"
#include "trace/texts.hpp"

namespace snugfit::detail {

/// The stacks and kinds of a trace's blocks. A trace that has none pays nothing for them.
class TraceOrigins {
 public:
  Status add_frame(const TraceRow& row);
  Status check_stack(std::uint32_t stack) const;
  /// Nothing changes if it throws.
  void set(std::uint32_t block, std::uint32_t stack, std::string_view kind);

  std::span<const TraceFrame> frames() const noexcept { return frames_; }
  std::uint32_t stack(std::uint32_t block) const noexcept { return of(block).stack; }
  std::string_view kind(std::uint32_t block) const noexcept {
    return kinds_.name_of(of(block).kind);
  }

 private:
  struct Origin {
    std::uint32_t stack = 0;
    std::uint32_t kind = 0;
  };

  Origin of(std::uint32_t block) const noexcept {
    return block < by_block_.size() ? by_block_[block] : Origin();
  }

  std::vector<Origin> by_block_;
  std::vector<TraceFrame> frames_;
  TraceTags frame_texts_;
  TraceTags kinds_;
};

}  // namespace snugfit::detail
