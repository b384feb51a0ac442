#pragma once

#include <string>
#include <string_view>

// A job is known by the process that heads it: the one that SNUGFIT_JOB names, or else the one that
// loaded the library. Its name is that process's id and start time, since ids are used again.
namespace snugfit::detail {

const std::string& this_job();

/// True for this process's own job even if its head has ended. False for text that names no job.
bool job_is_running(std::string_view job);

}  // namespace snugfit::detail
