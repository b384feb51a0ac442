#pragma once

#include <cstdint>
#include <string_view>

namespace snugfit {

/// A label on a block, shown in failure reports and snapshots. Names are kept for the life of the
/// process, so make a tag once and reuse it.
class Tag {
 public:
  /// No tag; its name is empty.
  constexpr Tag() noexcept = default;
  /// Equal names give equal tags. Throws std::bad_alloc if the name cannot be stored.
  explicit Tag(std::string_view name);

  /// The tag of this thread's innermost TagScope.
  static Tag current() noexcept;

  /// NUL-terminated, and valid until the process ends.
  std::string_view name() const noexcept;
  constexpr std::uint32_t id() const noexcept { return id_; }
  /// The inverse of id(). An id that no tag has gives an empty name.
  static constexpr Tag from_id(std::uint32_t id) noexcept {
    Tag tag;
    tag.id_ = id;
    return tag;
  }

  friend constexpr bool operator==(Tag, Tag) noexcept = default;

 private:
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
  Tag outer_;
};

}  // namespace snugfit
