#include "pool/commands.hpp"

namespace snugfit::bench {

std::vector<Command> own_commands() { return {scaling_command(), device_time_command()}; }

}  // namespace snugfit::bench
