#pragma once

#include "harness/worker.hpp"

namespace snugfit::bench {

Command scaling_command();
Command device_time_command();

}  // namespace snugfit::bench
