#pragma once

#include <span>
#include <string>
#include <vector>

namespace snugfit::bench {

using Arguments = std::span<const std::string>;

/// Something that a worker can be told to measure.
struct Command {
  const char* name;
  std::vector<const char*> parameters;
  const char* help;
  void (*run)(const std::string& mode, Arguments arguments);
};

/// How a trace fares as room runs short.
std::vector<Command> limit_commands();
/// How fast a warm allocator is with room.
std::vector<Command> speed_commands();
std::vector<Command> fairness_commands();
/// Each worker program defines this, for what only its allocator can do.
std::vector<Command> own_commands();

}  // namespace snugfit::bench
