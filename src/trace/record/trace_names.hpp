#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "snugfit/device.hpp"

// Which process of a job this is, and what its traces are called.
namespace snugfit::detail {

/// In a distributed job, as its launcher says.
std::optional<std::uint64_t> job_rank();

/// Replaces {pid}, {rank} and {device}.
Result<std::string> fill_in_trace_name(std::string_view pattern, const DeviceInfo& device);

/// For a name that is taken: "run.csv", then "run.4711.csv", then "run.4711.2.csv".
std::string nth_trace_name(std::string path, int attempt);

/// The patterns for the pools that a process's frameworks share.
struct PoolTraceNames {
  std::string host;
  std::string accelerators;
};

/// Adds to `pattern` what it lacks to tell ranks, processes and devices apart. The first process of
/// each rank to leave its claim in `claims_folder` needs no id, and nor does any without a folder.
PoolTraceNames claim_pool_trace_names(const std::string& pattern, const std::string& claims_folder);

}  // namespace snugfit::detail
