#include "trace/record/recording_path.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "core/text.hpp"
#include "snugfit/trace_file.hpp"
#include "trace/file/cells.hpp"
#include "trace/record/job.hpp"
#include "trace/record/trace_names.hpp"

namespace snugfit::detail {
namespace {

constexpr const char* kJobNote = "job";
constexpr std::size_t kOpeningBytes = 256;

enum class Occupant { kNobody, kRunningJob, kStranger };

/// Whose bytes the regular file at `path` holds. A job that has ended is nobody.
Result<Occupant> find_occupant(const std::string& path) {
  Result<Descriptor> file = Descriptor::open(path, O_RDONLY);
  if (!file) return file.error();
  std::string buffer(kOpeningBytes, '\0');
  const Result<std::string_view> start = file->read(buffer);
  if (!start) return start.error();
  if (!starts_as_written_trace(*start)) return Occupant::kStranger;
  const Result<Trace> opening = parse_trace(*start);
  if (!opening) return Occupant::kNobody;
  const auto job = opening->notes().find(kJobNote);
  return job != opening->notes().end() && job_is_running(job->second) ? Occupant::kRunningJob
                                                                      : Occupant::kNobody;
}

Error not_a_trace(const std::string& path) {
  return Error(ErrorCode::kInvalidArgument,
               "cannot record to '" + printable(path, kShownPathBytes) +
                   "': it is not a trace that snugfit wrote; choose another name, or delete it");
}

}  // namespace

Result<Descriptor> claim_recording_file(const std::string& pattern, const DeviceInfo& device) {
  const Result<std::string> path = fill_in_trace_name(pattern, device);
  if (!path) return path.error();
  for (int attempt = 0;; ++attempt) {
    Result<Descriptor> file = Descriptor::open(nth_trace_name(*path, attempt), O_WRONLY | O_CREAT);
    if (!file) return file;
    struct stat facts {};
    if (fstat(file->number(), &facts) != 0) return file->last_error("inspect");
    if (!S_ISREG(facts.st_mode)) return file;
    // The lock covers a file whose opening is not written yet, and a job on another machine.
    if (flock(file->number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) continue;
    const Result<Occupant> occupant = find_occupant(file->path());
    if (!occupant) return occupant.error();
    if (*occupant != Occupant::kNobody) {
      (void)release_recording_file(*file);
      if (*occupant == Occupant::kStranger && attempt == 0) return not_a_trace(*path);
      continue;
    }
    if (ftruncate(file->number(), 0) != 0) return file->last_error("empty");
    if (attempt > 0) {
      // Or the user would take the other trace for this one.
      std::fprintf(stderr, "snugfit: '%s' holds a running job's trace; recording to '%s'\n",
                   printable(*path, kShownPathBytes).c_str(),
                   printable(file->path(), kShownPathBytes).c_str());
    }
    return file;
  }
}

Status check_recording_path(const std::string& pattern, const DeviceInfo& device) {
  const Result<std::string> path = fill_in_trace_name(pattern, device);
  if (!path) return path.error();
  struct stat facts {};
  if (stat(path->c_str(), &facts) != 0 || !S_ISREG(facts.st_mode)) return {};
  const Result<Occupant> occupant = find_occupant(*path);
  if (!occupant) return occupant.error();
  return *occupant == Occupant::kStranger ? not_a_trace(*path) : Status();
}

void append_recording_opening(std::string& text) {
  append_opening(text);
  append_row(text, {.op = TraceOp::kNote, .tag = kJobNote + ("=" + this_job())});
}

Status release_recording_file(Descriptor& file) {
  // Closing alone would leave it locked while a child between fork and exec shares it.
  flock(file.number(), LOCK_UN);
  return file.close();
}

}  // namespace snugfit::detail
