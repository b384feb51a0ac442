// Runs the device conformance checks on a plug-in. Each runs in a process of its own, so that a
// crash or a hang is reported like any other failure.
#include <getopt.h>
#include <sys/wait.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <functional>
#include <optional>
#include <string>

#include "conformance/device_conformance.hpp"
#include "snugfit/plugin_device.hpp"

namespace {

using snugfit::conformance::Verdict;

constexpr const char* kUsage =
    "usage: snugfit_check_plugin [--device N] [--timeout SECONDS] LIBRARY\n"
    "Holds a plug-in to the device contract, and says what failed.\n"
    "  --device N         which of its devices to check (default 0)\n"
    "  --timeout SECONDS  after which a check counts as hung (default 60; 0 for never)\n"
    "Exit status: 0 if nothing failed, 1 if a check did, 2 if the plug-in cannot be opened.\n";

// A child's exit status is this plus its verdict, which sets it apart from a plug-in's own exit().
constexpr int kVerdictBase = 100;

struct Arguments {
  std::string library;
  int device = 0;
  int timeout_seconds = 60;
};

struct Tally {
  int passed = 0;
  int failed = 0;
  int not_applicable = 0;
};

bool parse_count(const char* text, int& count) {
  const char* end = text + std::strlen(text);
  const auto parsed = std::from_chars(text, end, count);
  if (parsed.ec == std::errc() && parsed.ptr == end && count >= 0) return true;
  std::fputs("snugfit_check_plugin: --device and --timeout take a whole number from 0\n", stderr);
  return false;
}

std::optional<Arguments> parse_arguments(int argc, char** argv) {
  const option options[] = {{"device", required_argument, nullptr, 'd'},
                            {"timeout", required_argument, nullptr, 't'},
                            {"help", no_argument, nullptr, 'h'},
                            {}};
  Arguments arguments;
  for (int flag = 0; (flag = getopt_long(argc, argv, "h", options, nullptr)) != -1;) {
    if (flag == 'h') {
      std::fputs(kUsage, stdout);
      std::exit(0);
    }
    if (flag == '?' ||
        !parse_count(optarg, flag == 'd' ? arguments.device : arguments.timeout_seconds)) {
      return std::nullopt;
    }
  }
  if (optind != argc - 1) return std::nullopt;
  arguments.library = argv[optind];
  if (arguments.library.find('/') == std::string::npos && access(argv[optind], F_OK) == 0) {
    arguments.library.insert(0, "./");
  }
  return arguments;
}

Verdict report(Verdict verdict, const char* check, const std::string& reason) {
  std::printf("  %-15s %s%s%s\n", verdict == Verdict::kFailed ? "FAILED" : to_string(verdict),
              check, reason.empty() ? "" : ": ", reason.c_str());
  return verdict;
}

Verdict isolated(const Arguments& arguments, const char* name,
                 const std::function<Verdict()>& body) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    alarm(arguments.timeout_seconds);
    const Verdict verdict = body();
    std::fflush(stdout);
    _exit(kVerdictBase + static_cast<int>(verdict));
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child) {
    return report(Verdict::kFailed, name, std::string("cannot run it: ") + std::strerror(errno));
  }
  if (WIFSIGNALED(status)) {
    return report(Verdict::kFailed, name,
                  WTERMSIG(status) == SIGALRM
                      ? "it hung for " + std::to_string(arguments.timeout_seconds) + " s"
                      : std::string("it crashed: ") + strsignal(WTERMSIG(status)));
  }
  for (const Verdict verdict : {Verdict::kPassed, Verdict::kFailed, Verdict::kNotApplicable}) {
    if (WEXITSTATUS(status) == kVerdictBase + static_cast<int>(verdict)) return verdict;
  }
  return report(Verdict::kFailed, name,
                "it ended the process with status " + std::to_string(WEXITSTATUS(status)));
}

Verdict introduce(const std::string& library, const snugfit::PluginOptions& options) {
  const auto device = snugfit::open_plugin_device(library, options);
  if (!device) {
    if (options.pinned_host && device.error().code() == snugfit::ErrorCode::kUnsupported) {
      return Verdict::kNotApplicable;
    }
    std::fprintf(stderr, "snugfit_check_plugin: %s\n", device.error().message());
    return Verdict::kFailed;
  }
  const snugfit::DeviceInfo& info = (*device)->info();
  const auto yes_no = [](bool answer) { return answer ? "yes" : "no"; };
  std::printf("%s: %s memory; host-accessible %s, copies %s, page mapping %s, streams %s; %s\n",
              info.name.c_str(), to_string(info.memory_type), yes_no(info.host_accessible),
              yes_no(info.has_copies),
              info.maps_handles_twice ? "yes (twice)" : yes_no(info.page_bytes != 0),
              yes_no(info.has_streams),
              info.prefers_direct ? "wants the direct allocator" : "wants the pool");
  return Verdict::kPassed;
}

/// False if the memory cannot be opened.
bool check_memory(const Arguments& arguments, bool pinned_host, Tally& tally) {
  const snugfit::PluginOptions options{arguments.device, pinned_host};
  const Verdict opened =
      isolated(arguments, "opening", [&] { return introduce(arguments.library, options); });
  if (opened != Verdict::kPassed) return opened == Verdict::kNotApplicable;
  for (const snugfit::conformance::Check& check : snugfit::conformance::device_checks()) {
    const Verdict verdict = isolated(arguments, check.name, [&] {
      snugfit::conformance::Outcome outcome{check.name, Verdict::kFailed};
      if (const auto device = snugfit::open_plugin_device(arguments.library, options)) {
        outcome = run_check(check, **device);
      } else {
        outcome.reason = device.error().message();
      }
      return report(outcome.verdict, check.name, outcome.reason);
    });
    ++(verdict == Verdict::kPassed   ? tally.passed
       : verdict == Verdict::kFailed ? tally.failed
                                     : tally.not_applicable);
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  const std::optional<Arguments> arguments = parse_arguments(argc, argv);
  if (!arguments) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  Tally tally;
  if (!check_memory(*arguments, false, tally) || !check_memory(*arguments, true, tally)) return 2;
  std::printf("%d passed, %d failed, %d not applicable\n", tally.passed, tally.failed,
              tally.not_applicable);
  return tally.failed == 0 ? 0 : 1;
}
