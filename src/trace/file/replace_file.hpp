#pragma once

#include <functional>
#include <string>

#include "core/descriptor.hpp"

namespace snugfit::detail {

/// Has `write` fill the file at `path`. What the file held stays until the new contents are whole.
Status replace_file(const std::string& path, const std::function<Status(Descriptor&)>& write);

}  // namespace snugfit::detail
