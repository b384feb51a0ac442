#pragma once

#include <string>

#include "snugfit/plugin.h"
#include "snugfit/result.hpp"

namespace snugfit::detail {

/// A checked copy of a plug-in's table, in which the fields it was built without are null.
/// `source` names the plug-in in errors.
Result<snugfit_plugin> read_plugin_table(const snugfit_plugin& given, const std::string& source);

}  // namespace snugfit::detail
