#include "trace/record/trace_names.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cctype>
#include <charconv>
#include <cstdlib>

#include "core/descriptor.hpp"
#include "core/text.hpp"

namespace snugfit::detail {
namespace {

/// Empty outside a distributed job.
std::string_view rank_text() {
  // As torchrun, Open MPI, MPICH and Slurm set it.
  for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    const char* const value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return {};
}

std::string as_file_name(std::string_view text) {
  std::string name(text);
  for (char& letter : name) {
    if (std::isalnum(static_cast<unsigned char>(letter)) == 0) letter = '-';
  }
  return name;
}

std::string rank_in_names() { return rank_text().empty() ? "0" : as_file_name(rank_text()); }

std::string before_extension(std::string path, const std::string& mark) {
  const std::size_t name_start = path.rfind('/') + 1;
  const std::size_t dot = path.rfind('.');
  return path.insert(dot != path.npos && dot > name_start ? dot : path.size(), mark);
}

}  // namespace

std::optional<std::uint64_t> job_rank() {
  const std::string_view text = rank_text();
  const char* const end = text.data() + text.size();
  std::uint64_t rank = 0;
  const auto [stop, error] = std::from_chars(text.data(), end, rank);
  return error == std::errc() && stop == end ? std::optional(rank) : std::nullopt;
}

Result<std::string> fill_in_trace_name(std::string_view pattern, const DeviceInfo& device) {
  std::string path;
  for (;;) {
    const std::size_t open = pattern.find('{');
    const std::size_t close = pattern.find('}', open);
    if (close == pattern.npos) return path += pattern;
    const std::string_view name = pattern.substr(open, close + 1 - open);
    path += pattern.substr(0, open);
    if (name == "{pid}") {
      path += std::to_string(getpid());
    } else if (name == "{rank}") {
      path += rank_in_names();
    } else if (name == "{device}") {
      path += as_file_name(device.name);
    } else {
      return Error(
          ErrorCode::kInvalidArgument,
          "a trace's path may hold {pid}, {rank} and {device}, but not " + printable(name));
    }
    pattern.remove_prefix(close + 1);
  }
}

std::string nth_trace_name(std::string path, int attempt) {
  if (attempt == 0) return path;
  const std::string count = attempt > 1 ? "." + std::to_string(attempt) : "";
  return before_extension(std::move(path), "." + std::to_string(getpid()) + count);
}

PoolTraceNames claim_pool_trace_names(const std::string& pattern,
                                      const std::string& claims_folder) {
  const auto lacks = [&](const char* part) { return pattern.find(part) == pattern.npos; };
  std::string marks;
  if (const auto rank = job_rank(); rank && lacks("{rank}"))
    marks = ".rank" + std::to_string(*rank);
  const std::string claim = claims_folder + "/trace" + (lacks("{rank}") ? marks : rank_in_names());
  if (lacks("{pid}") && !claims_folder.empty() &&
      !Descriptor::open(claim, O_WRONLY | O_CREAT | O_EXCL)) {
    // Not {pid}, which would have forked workers record too.
    marks += ".pid" + std::to_string(getpid());
  }
  return {before_extension(pattern, marks),
          before_extension(pattern, marks + (lacks("{device}") ? ".{device}" : ""))};
}

}  // namespace snugfit::detail
