#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "snugfit/out_of_memory.hpp"

namespace snugfit::detail {

/// Keeps the live blocks' sums by tag, and the names of their tags alive. Blocks with no tag cost
/// it nothing: they are what the others leave of the total.
class TagCounts {
 public:
  /// Whether add() may be called for the tag.
  bool can_count(std::uint32_t tag) const noexcept {
    return tag == 0 || tag < permanent_size_ || (!passing_.empty() && passing_.contains(tag));
  }
  /// Makes that so until release().
  void hold(std::uint32_t tag) {
    if (tag > kLastPermanentTag) {
      ++passing_.try_emplace(tag, Passing{Tag::from_id(tag)}).first->second.holds;
    } else if (tag >= permanent_size_) {
      permanent_.resize(std::max(std::bit_ceil(tag + 1), kFewestPermanent));
      permanent_size_ =
          std::min(static_cast<std::uint32_t>(permanent_.size()), kLastPermanentTag + 1);
    }
  }
  void release(std::uint32_t tag) noexcept {
    if (tag <= kLastPermanentTag) return;
    --passing_.find(tag)->second.holds;
    change(tag, 0, 0);
  }

  [[gnu::always_inline]] void add(std::uint32_t tag, std::size_t bytes) noexcept {
    if (tag != 0) change(tag, bytes, 1);
  }
  [[gnu::always_inline]] void remove(std::uint32_t tag, std::size_t bytes) noexcept {
    if (tag != 0) change(tag, 0 - bytes, 0 - std::size_t{1});
  }
  void resize(std::uint32_t tag, std::size_t from, std::size_t to) noexcept {
    if (tag != 0) change(tag, to - from, 0);
  }

  /// Adds a holder for each tag that has blocks, given the totals of all of them.
  void list(std::size_t bytes, std::size_t blocks, std::vector<Holder>& holders) const {
    const auto add_holder = [&](std::uint32_t tag, const Sum& sum) {
      if (sum.blocks > 0) holders.push_back({Tag::from_id(tag), sum.bytes, sum.blocks});
      bytes -= sum.bytes;
      blocks -= sum.blocks;
    };
    for (std::uint32_t tag = 1; tag < permanent_size_; ++tag) add_holder(tag, permanent_[tag]);
    for (const auto& [tag, each] : passing_) add_holder(tag, each.sum);
    add_holder(0, {bytes, blocks});
  }

 private:
  static constexpr std::uint32_t kFewestPermanent = 64;

  struct Sum {
    std::size_t bytes = 0;
    std::size_t blocks = 0;
  };
  struct Passing {
    Tag name;
    Sum sum{};
    std::size_t holds = 0;
  };

  /// The arithmetic wraps, so that it subtracts too.
  [[gnu::always_inline]] void change(std::uint32_t tag, std::size_t bytes,
                                     std::size_t blocks) noexcept {
    if (tag > kLastPermanentTag) [[unlikely]]
      return change_passing(tag, bytes, blocks);
    permanent_[tag].bytes += bytes;
    permanent_[tag].blocks += blocks;
  }
  [[gnu::noinline]] void change_passing(std::uint32_t tag, std::size_t bytes,
                                        std::size_t blocks) noexcept {
    const auto found = passing_.find(tag);
    Sum& sum = found->second.sum;
    sum = {sum.bytes + bytes, sum.blocks + blocks};
    if (sum.blocks == 0 && found->second.holds == 0) passing_.erase(found);
  }

  std::uint32_t permanent_size_ = 0;
  std::vector<Sum> permanent_;  // By id.
  std::unordered_map<std::uint32_t, Passing> passing_;
};

}  // namespace snugfit::detail
