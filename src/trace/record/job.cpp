#include "trace/record/job.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <optional>

#include "core/descriptor.hpp"
#include "core/fork.hpp"

namespace snugfit::detail {
namespace {

// Forked children inherit it. It is still 0 for a static object that is made first.
const pid_t loading_process = getpid();

/// The id that `text` starts with, or 0.
pid_t leading_pid(std::string_view text) {
  pid_t pid = 0;
  std::from_chars(text.data(), text.data() + text.size(), pid);
  return pid;
}

/// The fields of /proc/PID/stat from the third, the state, on. Empty where there is no /proc.
std::string process_fields(pid_t pid) {
  Result<Descriptor> file = Descriptor::open("/proc/" + std::to_string(pid) + "/stat", O_RDONLY);
  if (!file) return {};
  std::string buffer(1024, '\0');
  const Result<std::string_view> text = file->read(buffer);
  // The program's name comes before them, and may hold anything.
  const std::size_t name_end = text ? text->rfind(") ") : buffer.npos;
  return name_end == buffer.npos ? std::string() : std::string(text->substr(name_end + 2));
}

/// Nothing if the process has ended.
std::optional<std::string> job_headed_by(pid_t pid) {
  constexpr int kFieldsBeforeStartTime = 19;
  if (pid <= 0 || (kill(pid, 0) != 0 && errno == ESRCH)) return std::nullopt;
  const std::string fields = process_fields(pid);
  if (fields.starts_with('Z')) return std::nullopt;
  std::size_t start = 0;
  for (int field = 0; field < kFieldsBeforeStartTime; ++field) start = fields.find(' ', start) + 1;
  return std::to_string(pid) + "-" + fields.substr(start, fields.find(' ', start) - start);
}

std::string find_this_job() {
  const char* const named = std::getenv("SNUGFIT_JOB");
  for (const pid_t head : {leading_pid(named != nullptr ? named : ""), loading_process}) {
    if (const std::optional<std::string> job = job_headed_by(head)) return *job;
  }
  return job_headed_by(getpid()).value_or(std::to_string(getpid()));
}

}  // namespace

const std::string& this_job() {
  struct Job {
    std::string name = find_this_job();
  };
  return process_wide<Job>().name;
}

bool job_is_running(std::string_view job) {
  return job == this_job() || job == job_headed_by(leading_pid(job));
}

}  // namespace snugfit::detail
