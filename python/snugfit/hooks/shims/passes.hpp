#pragma once

#include <string_view>

// How the extension, which reads Python's stack, and the shim that follows autograd talk.
namespace snugfit::hooks {

/// What PyTorch is doing on the calling thread.
struct Pass {
  std::string_view op;  ///< The outermost operator that is running, if any.
  bool builds_graph = false;
  bool is_backward = false;
  /// In a backward pass: where the forward operator was called, if that is still known.
  const void* forward_site = nullptr;
  bool forward_was_on_main_thread = false;
};

using CurrentPass = Pass (*)() noexcept;
/// The calling thread's stack, interned.
using CurrentSite = const void* (*)() noexcept;
/// The shim gives its function, and gets the extension's.
using JoinPasses = CurrentSite (*)(CurrentPass) noexcept;

}  // namespace snugfit::hooks
