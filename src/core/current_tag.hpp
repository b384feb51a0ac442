#pragma once

#include <cstdint>

#include "snugfit/tag.hpp"

namespace snugfit::detail {

// Initial-exec, so that the warm path reads it in one instruction from a shared library too.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local std::uint32_t scope_tag_id;

/// The request's own tag, or else its scope's. Either outlasts the call.
inline std::uint32_t effective_tag_id(const Tag& requested) noexcept {
  return requested.id() != 0 ? requested.id() : scope_tag_id;
}

inline Tag effective_tag(const Tag& requested) noexcept {
  return Tag::from_id(effective_tag_id(requested));
}

}  // namespace snugfit::detail
