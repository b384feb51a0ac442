#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <string_view>

// The words that the hooks write into a trace, and that its analysis looks for.
namespace snugfit::python {

enum class Kind {
  kParameters,
  kGradients,
  kOptimizer,
  kActivations,  ///< Made by an operator that autograd recorded.
  kInference,    ///< Made in a module, by any other.
  kBackward,     ///< Made in the backward pass, but no parameter's gradient.
  kUpdate,       ///< Made in an optimizer's step, but not its state.
  kOther,
};
inline constexpr const char* kKindNames[] = {"parameters", "gradients", "optimizer", "activations",
                                             "inference",  "backward",  "update",    "other"};
inline constexpr std::size_t kKindCount = std::size(kKindNames);

constexpr const char* name_of(Kind kind) { return kKindNames[static_cast<int>(kind)]; }

/// In any letter case.
constexpr Kind kind_named(std::string_view name) {
  const auto lowered = [](char letter) { return static_cast<char>(letter | ('a' - 'A')); };
  for (std::size_t index = 0; index < kKindCount; ++index) {
    if (std::ranges::equal(name, std::string_view(kKindNames[index]), {}, lowered))
      return static_cast<Kind>(index);
  }
  return Kind::kOther;
}

inline constexpr std::string_view kBackwardFrame = "backward";
inline constexpr std::string_view kCheckpointFrame = "checkpoint";
inline constexpr std::string_view kOptimizerFrame = "optimizer step";

}  // namespace snugfit::python
