#include "trace/record/recording_path.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cctype>
#include <cerrno>
#include <cstdlib>

#include "core/text.hpp"

namespace snugfit::detail {
namespace {

constexpr int kMaxNames = 1000;

std::string rank() {
  // As torchrun, Open MPI, MPICH and Slurm set it.
  for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    const char* const value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return "0";
}

std::string as_file_name(std::string text) {
  for (char& letter : text) {
    if (std::isalnum(static_cast<unsigned char>(letter)) == 0) letter = '-';
  }
  return text;
}

Result<std::string> fill_in(std::string_view pattern, const DeviceInfo& device) {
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
      path += as_file_name(rank());
    } else if (name == "{device}") {
      path += as_file_name(device.name);
    } else {
      return Error(ErrorCode::kInvalidArgument,
                   "a trace's path may hold {pid}, {rank} and "
                   "{device}, but not " +
                       printable(name));
    }
    pattern.remove_prefix(close + 1);
  }
}

/// "run.csv", then "run.4711.csv", then "run.4711.2.csv".
std::string nth_name(std::string path, int attempt) {
  if (attempt == 0) return path;
  const std::size_t name_start = path.rfind('/') + 1;
  const std::size_t dot = path.rfind('.');
  return path.insert(
      dot != path.npos && dot > name_start ? dot : path.size(),
      "." + std::to_string(getpid()) + (attempt > 1 ? "." + std::to_string(attempt) : ""));
}

}  // namespace

Result<Descriptor> claim_recording_file(const std::string& pattern, const DeviceInfo& device) {
  const Result<std::string> path = fill_in(pattern, device);
  if (!path) return path.error();
  // Worker processes inherit the setting that names the path, and must not empty their parent's
  // file. So the file is locked first and emptied after.
  for (int attempt = 0;; ++attempt) {
    Result<Descriptor> file = Descriptor::open(nth_name(*path, attempt), O_WRONLY | O_CREAT);
    struct stat facts {};
    if (!file || fstat(file->number(), &facts) != 0 || !S_ISREG(facts.st_mode)) return file;
    if (flock(file->number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      if (attempt < kMaxNames) continue;
      return file->last_error("lock");
    }
    if (ftruncate(file->number(), 0) != 0) return file->last_error("empty");
    return file;
  }
}

Status release_recording_file(Descriptor& file) {
  // Closing alone would leave it locked while a child between fork and exec shares it.
  flock(file.number(), LOCK_UN);
  return file.close();
}

}  // namespace snugfit::detail
