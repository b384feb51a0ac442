// Shows how the pool does on traces, on the simulated device: the figures to watch when changing
// its policies. Sizes are given as multiples of each trace's peak live bytes.

#include <getopt.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <string>
#include <vector>

#include "snugfit/replay.hpp"
#include "snugfit/trace_file.hpp"

namespace {

using snugfit::ReplayResult;
using snugfit::Result;
using snugfit::Simulation;

constexpr const char* kUsage =
    "usage: snugfit_replay [--lag EVENTS] [--mode pages|regions] [--bare] TRACE...\n"
    "  --lag   queued work completes this many events late\n"
    "  --bare  name streams by bare handles\n"
    "A dash marks a run that ran out of memory.\n";

constexpr double kRoomy = 1.5;
constexpr double kTight = 1.03;

struct Column {
  const char* title;
  bool is_ratio;
};
constexpr std::array<Column, 7> kColumns{{{"capacity", true},
                                          {"held@1.5", true},
                                          {"calls@1.5", false},
                                          {"2nd pass", false},
                                          {"calls@1.03", false},
                                          {"waits@1.5", false},
                                          {"waits@1.03", false}}};
using Figures = std::array<double, kColumns.size()>;

Result<Figures> measure(const snugfit::Trace& trace, Simulation simulation) {
  const Result<std::size_t> capacity = find_capacity(trace, simulation);
  if (!capacity) return capacity.error();
  const auto live = static_cast<double>(trace.peak_live_bytes());
  const auto run = [&](double bytes, std::size_t passes) {
    simulation.replay.passes = passes;
    return simulate(trace, static_cast<std::size_t>(bytes), simulation);
  };
  const Result<ReplayResult> twice = run(live * kRoomy, 2);
  const Result<ReplayResult> roomy = run(live * kRoomy, 1);
  const Result<ReplayResult> tight = run(live * kTight, 1);
  // Verified at the smallest capacity, where pages move the most.
  simulation.replay.verify = true;
  const Result<ReplayResult> verified = run(static_cast<double>(*capacity), 1);
  for (const auto* result : {&twice, &roomy, &tight, &verified}) {
    if (!*result) return result->error();
  }
  if (verified->error) return *verified->error;

  const auto figure = [](const Result<ReplayResult>& result, auto value) {
    return result->completed ? static_cast<double>(value) : NAN;
  };
  return Figures{
      static_cast<double>(*capacity) / live, figure(roomy, roomy->peak_held_bytes) / live,
      figure(roomy, roomy->driver_calls),    figure(twice, twice->driver_calls_by_pass.back()),
      figure(tight, tight->driver_calls),    figure(roomy, roomy->host_waits),
      figure(tight, tight->host_waits)};
}

void print_row(const std::string& name, const char* verified, const Figures& figures) {
  std::printf("%-24s %8s", name.c_str(), verified);
  for (std::size_t column = 0; column < figures.size(); ++column) {
    if (std::isnan(figures[column])) {
      std::printf(" %10s", "-");
    } else {
      std::printf(" %10.*f", kColumns[column].is_ratio ? 4 : 0, figures[column]);
    }
  }
  std::printf("\n");
  std::fflush(stdout);
}

/// Over the runs that completed.
void print_summary(const std::vector<Figures>& rows) {
  Figures median;
  Figures worst;
  Figures total;
  for (std::size_t column = 0; column < kColumns.size(); ++column) {
    std::vector<double> values;
    for (const Figures& row : rows) {
      if (!std::isnan(row[column])) values.push_back(row[column]);
    }
    if (values.empty()) values.push_back(NAN);
    std::sort(values.begin(), values.end());
    median[column] = (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
    worst[column] = values.back();
    total[column] =
        kColumns[column].is_ratio ? NAN : std::accumulate(values.begin(), values.end(), 0.0);
  }
  print_row("median", "", median);
  print_row("worst", "", worst);
  print_row("total", "", total);
}

bool parse_options(int argc, char** argv, Simulation& simulation) {
  const option options[] = {{"lag", required_argument, nullptr, 'l'},
                            {"mode", required_argument, nullptr, 'm'},
                            {"bare", no_argument, nullptr, 'b'},
                            {"help", no_argument, nullptr, 'h'},
                            {}};
  for (int letter = 0; (letter = getopt_long(argc, argv, "", options, nullptr)) != -1;) {
    const std::string_view value = optarg != nullptr ? optarg : "";
    if (letter == 'l') {
      const char* const end = value.data() + value.size();
      const auto read = std::from_chars(value.data(), end, simulation.replay.lag);
      if (read.ec != std::errc() || read.ptr != end) return false;
    } else if (letter == 'm' && (value == "pages" || value == "regions")) {
      simulation.pool.mode =
          value == "pages" ? snugfit::PoolMode::kPages : snugfit::PoolMode::kRegions;
    } else if (letter == 'b') {
      simulation.replay.streams = snugfit::ReplayStreams::kBareHandles;
    } else {
      return false;
    }
  }
  return optind < argc;
}

}  // namespace

int main(int argc, char** argv) {
  Simulation simulation;
  if (!parse_options(argc, argv, simulation)) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  std::printf("%-24s %8s", "trace", "verified");
  for (const Column& column : kColumns) std::printf(" %10s", column.title);
  std::printf("\n");

  int status = 0;
  std::vector<Figures> rows;
  for (const std::string path : std::span(argv + optind, argv + argc)) {
    const std::string file = path.substr(path.rfind('/') + 1);
    const std::string name = file.substr(0, file.rfind('.'));
    const Result<snugfit::Trace> trace = snugfit::read_trace(path);
    const Result<Figures> figures = trace ? measure(*trace, simulation) : trace.error();
    if (!figures) {
      std::printf("%-24s %8s\n", name.c_str(), "NO");
      std::fprintf(stderr, "%s: %s\n", path.c_str(), figures.error().message());
      status = 1;
      continue;
    }
    for (const std::string& warning : trace->warnings()) {
      std::fprintf(stderr, "%s: %s\n", path.c_str(), warning.c_str());
    }
    print_row(name, "yes", rows.emplace_back(*figures));
  }
  if (rows.size() > 1) print_summary(rows);
  return status;
}
