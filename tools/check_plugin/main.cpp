// Runs the device conformance checks on a plug-in, and then the harsher ones of plugin_checks.hpp.
// Each runs in a process of its own, so that a crash or a hang is reported like any other failure.
#include <getopt.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <map>
#include <optional>

#include "check_plugin/isolation.hpp"
#include "check_plugin/plugin_checks.hpp"
#include "snugfit/host_device.hpp"
#include "snugfit/plugin_device.hpp"

namespace snugfit::conformance {
namespace {

constexpr const char* kUsage =
    "usage: snugfit_check_plugin [--device N] [--timeout SECONDS] [--fill-limit BYTES] [--gentle]\n"
    "                            LIBRARY\n"
    "Holds a plug-in to the device contract, and says what failed.\n"
    "  --device N          which of its devices to check (default 0)\n"
    "  --timeout SECONDS   after which a check counts as hung (default 60; 0 for never)\n"
    "  --fill-limit BYTES  the most that a check takes to fill the device (default 2GiB, or a\n"
    "                      quarter of the host's memory if that is less)\n"
    "  --gentle            run only the checks that are safe on a device that others use: none\n"
    "                      that fills it, touches unmapped memory or forks\n"
    "Exit status: 0 if nothing failed, 1 if a check did, 2 if the plug-in cannot be opened.\n";

/// A plug-in may take its memory from the host, whatever it says of itself.
std::size_t default_fill_limit() {
  const auto host = HostDevice::create();
  return host ? std::min(2 * kGiB, (*host)->info().total_bytes / 4) : 0;
}

struct Arguments {
  std::string library;
  int device = 0;
  int timeout_seconds = 60;
  std::size_t fill_limit = default_fill_limit();
  bool gentle = false;
};

using Tally = std::map<Verdict, int>;

bool parse_count(const char* text, int& count) {
  const char* end = text + std::strlen(text);
  const auto parsed = std::from_chars(text, end, count);
  if (parsed.ec == std::errc() && parsed.ptr == end && count >= 0) return true;
  std::fputs("snugfit_check_plugin: --device and --timeout take a whole number from 0\n", stderr);
  return false;
}

bool parse_size(const char* text, std::size_t& bytes) {
  const Result<std::size_t> parsed = parse_bytes(text);
  if (parsed) {
    bytes = *parsed;
  } else {
    std::fprintf(stderr, "snugfit_check_plugin: --fill-limit: %s\n", parsed.error().message());
  }
  return parsed.ok();
}

bool parse_option(int flag, Arguments& arguments) {
  switch (flag) {
    case 'd':
      return parse_count(optarg, arguments.device);
    case 't':
      return parse_count(optarg, arguments.timeout_seconds);
    case 'f':
      return parse_size(optarg, arguments.fill_limit);
    case 'g':
      arguments.gentle = true;
      return true;
    case 'h':
      std::fputs(kUsage, stdout);
      std::exit(0);
    default:
      return false;
  }
}

std::optional<Arguments> parse_arguments(int argc, char** argv) {
  const option options[] = {{"device", required_argument, nullptr, 'd'},
                            {"timeout", required_argument, nullptr, 't'},
                            {"fill-limit", required_argument, nullptr, 'f'},
                            {"gentle", no_argument, nullptr, 'g'},
                            {"help", no_argument, nullptr, 'h'},
                            {}};
  Arguments arguments;
  for (int flag = 0; (flag = getopt_long(argc, argv, "h", options, nullptr)) != -1;) {
    if (!parse_option(flag, arguments)) return std::nullopt;
  }
  if (optind != argc - 1) return std::nullopt;
  arguments.library = argv[optind];
  if (arguments.library.find('/') == std::string::npos && access(argv[optind], F_OK) == 0) {
    arguments.library.insert(0, "./");
  }
  return arguments;
}

void report(const Outcome& outcome) {
  std::printf("  %-15s %s%s%s\n",
              outcome.verdict == Verdict::kFailed ? "FAILED" : to_string(outcome.verdict),
              outcome.check.c_str(), outcome.reason.empty() ? "" : ": ", outcome.reason.c_str());
}

void introduce(const std::string& library, const PluginOptions& options) {
  const auto device = open_plugin_device(library, options);
  if (!device) {
    require(!options.pinned_host || device.error().code() != ErrorCode::kUnsupported, "none");
    expect(false, device.error().message());
  }
  const DeviceInfo& info = (*device)->info();
  const auto yes_no = [](bool answer) { return answer ? "yes" : "no"; };
  const std::size_t largest = info.largest_allocation_bytes;
  std::printf(
      "%s: %s memory; host-accessible %s, copies %s, page mapping %s, streams %s; %s; "
      "block alignment %s, largest allocation %s\n",
      info.name.c_str(), to_string(info.memory_type), yes_no(info.host_accessible),
      yes_no(info.has_copies),
      info.maps_handles_twice ? "yes (twice)" : yes_no(info.page_bytes != 0),
      yes_no(info.has_streams),
      info.prefers_direct ? "wants the direct allocator" : "wants the pool",
      format_bytes(info.block_alignment).c_str(),
      largest != 0 ? format_bytes(largest).c_str() : "not stated");
}

/// False if the memory cannot be opened.
bool check_memory(const Arguments& arguments, bool pinned_host, Tally& tally) {
  const std::chrono::seconds timeout(arguments.timeout_seconds);
  const Outcome opened = isolated("opening", timeout, [&] {
    introduce(arguments.library, {arguments.device, pinned_host});
  });
  if (opened.verdict == Verdict::kFailed) {
    std::fprintf(stderr, "snugfit_check_plugin: opening: %s\n", opened.reason.c_str());
  }
  if (opened.verdict != Verdict::kPassed) return opened.verdict == Verdict::kNotApplicable;

  const auto open = [&](int ordinal) {
    return open_plugin_device(arguments.library, {ordinal, pinned_host});
  };
  const auto check = [&](const char* name, const std::function<void(const Subject&)>& body) {
    const Outcome outcome = isolated(name, timeout, [&] {
      body({*must(open(arguments.device), "opening"), open, arguments.fill_limit, timeout});
    });
    report(outcome);
    ++tally[outcome.verdict];
  };
  for (const Check& shared : device_checks()) {
    check(shared.name, [&](const Subject& subject) { shared.body(subject.device); });
  }
  std::vector parts{ordering_checks()};
  if (!arguments.gentle) {
    parts.insert(parts.end(), {capacity_checks(), fork_checks(), unmapping_checks()});
  }
  for (const auto part : parts) {
    for (const PluginCheck& own : part) check(own.name, own.body);
  }
  return true;
}

int run_checker(int argc, char** argv) {
  const std::optional<Arguments> arguments = parse_arguments(argc, argv);
  if (!arguments) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  Tally tally;
  if (!check_memory(*arguments, false, tally) || !check_memory(*arguments, true, tally)) return 2;
  std::printf("%d passed, %d failed, %d not applicable\n", tally[Verdict::kPassed],
              tally[Verdict::kFailed], tally[Verdict::kNotApplicable]);
  return tally[Verdict::kFailed] == 0 ? 0 : 1;
}

}  // namespace
}  // namespace snugfit::conformance

int main(int argc, char** argv) { return snugfit::conformance::run_checker(argc, argv); }
