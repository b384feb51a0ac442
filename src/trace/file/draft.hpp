#pragma once

#include <string>

#include "core/descriptor.hpp"

namespace snugfit::detail {

/// The next contents of a regular file. It has no name until it is whole, so nothing is left of it
/// however the process ends, and a library needs no signal handler.
class Draft {
 public:
  /// `path` need not exist. If it is a link, what it leads to is replaced.
  static Result<Draft> of(const std::string& path);

  Descriptor& file() noexcept { return file_; }
  /// Replaces the file in one step, and keeps its mode.
  Status publish();

 private:
  Draft() = default;

  std::string target_;
  Descriptor file_;
};

}  // namespace snugfit::detail
