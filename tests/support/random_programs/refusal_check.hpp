#pragma once

#include <optional>

#include "support/random_programs/shadow_model.hpp"

namespace snugfit::test {

/// A request that an allocator with no neighbours has just refused.
struct Refusal {
  const Error& error;
  std::size_t bytes = 0;
  AllocationOptions options{};
  std::size_t limit_bytes = 0;
  /// Neither a thread nor queued work can have changed the allocator since.
  bool is_still_so = false;
  /// The snapshot shows all that its blocks take, as a guard's does not.
  bool is_plain_to_see = false;
};

/// Holds every figure of the report, and its cause, to the model. Throws if one is false.
void check_refusal(const Refusal& refusal, const ShadowModel& model, const Snapshot& snapshot);

/// The limit that the message says would do, if it names one.
std::optional<std::size_t> advised_limit(const Error& error);

}  // namespace snugfit::test
