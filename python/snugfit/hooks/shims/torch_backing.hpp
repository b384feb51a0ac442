#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

namespace snugfit::hooks {

/// Which memory lies behind each address of one GPU. The caller does the locking.
class Backing {
 public:
  /// A physical handle or a plain region.
  struct Memory {
    /// Free, but pinned by the tensors beside it.
    std::size_t split_bytes() const noexcept { return edge_bytes != 0 ? bytes - edge_bytes : 0; }

    std::byte* home = nullptr;
    std::size_t bytes = 0;
    std::optional<std::uint64_t> handle{};
    bool is_small = false;  ///< It was taken for a small block.
    c10::MempoolId_t pool{};
    std::size_t edge_bytes = 0;  ///< Of the tensors that cover only a part of it.
  };

  /// Part of a block, with the memory that it lies in.
  struct Piece {
    bool is_in_a_view() const noexcept { return mapped_at != memory->home; }
    std::byte* at_home() const noexcept { return memory->home + (begin - mapped_at); }

    std::byte* begin;
    std::size_t bytes;
    std::byte* mapped_at;
    Memory* memory;
  };

  /// False if it is only another address of memory that is known.
  bool add(const Memory& memory) {
    auto added = std::make_shared<Memory>(memory);
    const auto& known =
        memory.handle ? handles_.emplace(*memory.handle, added).first->second : added;
    by_address_[memory.home] = known;
    return known == added;
  }

  /// Gives the memory if that was its home.
  std::shared_ptr<Memory> remove(void* address) noexcept {
    const auto entry = by_address_.extract(static_cast<std::byte*>(address));
    if (!entry || entry.mapped()->home != address) return nullptr;
    if (entry.mapped()->handle) handles_.erase(*entry.mapped()->handle);
    return entry.mapped();
  }

  /// The start of the bytes at `address`, if there is memory there.
  std::optional<Piece> piece_at(void* address, std::size_t bytes) const noexcept {
    auto* const begin = static_cast<std::byte*>(address);
    auto found = by_address_.upper_bound(begin);
    if (found == by_address_.begin()) return std::nullopt;
    --found;
    std::byte* const end = found->first + found->second->bytes;
    if (end <= begin) return std::nullopt;
    return Piece{begin, std::min<std::size_t>(bytes, end - begin), found->first,
                 found->second.get()};
  }

  std::vector<Piece> pieces_of(void* address, std::size_t bytes) const {
    std::vector<Piece> pieces;
    for (std::size_t done = 0; done < bytes; done += pieces.back().bytes) {
      const auto piece = piece_at(static_cast<std::byte*>(address) + done, bytes - done);
      if (!piece) break;
      pieces.push_back(*piece);
    }
    return pieces;
  }

  /// Visits the memory at either end of a block, with the block's bytes in it, unless those are
  /// all.
  template <typename Visit>
  void for_each_edge(void* address, std::size_t bytes, Visit visit) const {
    const std::optional<Piece> first = piece_at(address, bytes);
    if (!first) return;
    if (first->bytes < first->memory->bytes) visit(*first->memory, first->bytes);
    if (first->bytes == bytes) return;
    const std::optional<Piece> last = piece_at(first->begin + bytes - 1, 1);
    const std::size_t inside = last ? last->begin + 1 - last->mapped_at : 0;
    if (last && inside < last->memory->bytes) visit(*last->memory, inside);
  }

  template <typename Visit>
  void for_each_memory(Visit visit) const {
    for (const auto& [address, memory] : by_address_) {
      if (address == memory->home) visit(*memory);
    }
  }

 private:
  std::map<std::byte*, std::shared_ptr<Memory>> by_address_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Memory>> handles_;
};

}  // namespace snugfit::hooks
