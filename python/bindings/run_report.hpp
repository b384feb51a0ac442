#pragma once

#include <string>

#include "hooks.hpp"

// What this process tells `snugfit run`: lines of JSON, added to one file that run/reports.py
// reads. It is written without Python, which does not run in a busy process that gets SIGTERM.
namespace snugfit::python {

/// Until this is called, the others do nothing.
void start_run_report(std::string path);
/// Gives a forked child a report of its own, in which nothing is written until it uses a pool.
void restart_run_report_in_child();
void report_milestone(hooks::Client::Milestone milestone) noexcept;
/// The last figures that a process reports count.
void report_figures();

}  // namespace snugfit::python
