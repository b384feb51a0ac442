#pragma once

#include "snugfit/result.hpp"

namespace snugfit::detail {

/// Damage that a guard found is an error too, yet the block was freed.
inline bool block_is_gone(const Status& freed) noexcept {
  return freed.ok() || freed.error().code() == ErrorCode::kCorruption;
}

}  // namespace snugfit::detail
