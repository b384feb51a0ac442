#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

namespace snugfit {

namespace detail {

/// Names up to this id are never forgotten, so that a program's usual tags cost no counting.
inline constexpr std::uint32_t kLastPermanentTag = 4096;

void retain_counted_tag(std::uint32_t id) noexcept;
void release_counted_tag(std::uint32_t id) noexcept;

constexpr void retain_tag(std::uint32_t id) noexcept {
  if (id > kLastPermanentTag) [[unlikely]]
    retain_counted_tag(id);
}
constexpr void release_tag(std::uint32_t id) noexcept {
  if (id > kLastPermanentTag) [[unlikely]]
    release_counted_tag(id);
}

}  // namespace detail

/// A label on a block, shown in failure reports and snapshots. A process's first 4,096 names last
/// as long as it does. A later name, and its id, last while a Tag or a live block has them.
class Tag {
 public:
  /// No tag; its name is empty.
  constexpr Tag() noexcept = default;
  /// Equal names give equal tags. Throws std::bad_alloc if the name cannot be stored.
  explicit Tag(std::string_view name);
  constexpr Tag(const Tag& other) noexcept : id_(other.id_) { detail::retain_tag(id_); }
  constexpr Tag(Tag&& other) noexcept : id_(std::exchange(other.id_, 0)) {}
  constexpr Tag& operator=(Tag other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  constexpr ~Tag() { detail::release_tag(id_); }

  /// The tag of this thread's innermost TagScope.
  static Tag current() noexcept;

  /// NUL-terminated.
  std::string_view name() const noexcept;
  /// The number that the C API uses for it; 0 for no tag.
  constexpr std::uint32_t id() const noexcept { return id_; }
  /// The inverse of id(). An id that no tag has gives an empty name.
  static constexpr Tag from_id(std::uint32_t id) noexcept {
    Tag tag;
    tag.id_ = id > detail::kLastPermanentTag ? retain_if_known(id) : id;
    return tag;
  }

  friend constexpr bool operator==(const Tag&, const Tag&) noexcept = default;

 private:
  static std::uint32_t retain_if_known(std::uint32_t id) noexcept;

  std::uint32_t id_ = 0;
};

/// Labels this thread's allocations that name no tag themselves.
class TagScope {
 public:
  explicit TagScope(Tag tag) noexcept;
  explicit TagScope(std::string_view name) : TagScope(Tag(name)) {}
  TagScope(const TagScope&) = delete;
  TagScope& operator=(const TagScope&) = delete;
  ~TagScope();

 private:
  Tag tag_;
  Tag outer_;
};

}  // namespace snugfit
