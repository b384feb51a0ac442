// The main program of every contender. Each runs in a process of its own, so that none shares a
// heap or a library with another. Results are JSON objects, one a line.
#include "harness/worker.hpp"

#include <cstdio>
#include <exception>

#include "harness/host.hpp"

namespace snugfit::bench {
namespace {

std::vector<Command> all_commands() {
  std::vector<Command> commands;
  for (const auto& some :
       {limit_commands(), speed_commands(), fairness_commands(), own_commands()}) {
    commands.insert(commands.end(), some.begin(), some.end());
  }
  return commands;
}

void print_usage(const char* program) {
  std::fprintf(stderr, "usage: %s MODE COMMAND\n", program);
  for (const Command& command : all_commands()) {
    std::fprintf(stderr, "  %s", command.name);
    for (const char* parameter : command.parameters) std::fprintf(stderr, " %s", parameter);
    std::fprintf(stderr, "\n      %s\n", command.help);
  }
}

bool run_command(const std::vector<std::string>& words) {
  for (const Command& command : all_commands()) {
    if (words.size() != 2 + command.parameters.size() || words[1] != command.name) continue;
    command.run(words[0], Arguments(words).subspan(2));
    return true;
  }
  return false;
}

}  // namespace
}  // namespace snugfit::bench

int main(int argc, char** argv) try {
  if (snugfit::bench::run_command({argv + 1, argv + argc})) return 0;
  snugfit::bench::print_usage(argv[0]);
  return 2;
} catch (const std::exception& error) {
  return snugfit::bench::report_failure(error);
}
