#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "snugfit/config.hpp"

// What a process has to do as it ends. ending.cpp decides when. Nothing here needs the GIL.
namespace snugfit::python {

void watch_guard(const std::shared_ptr<GuardAllocator>& guard);
void watch_trace(const std::shared_ptr<RecordingAllocator>& recorder);
/// A file or a folder. A forked child leaves it to its parent.
void remove_at_end(std::string path);
/// For a process that answers for its job, because no `snugfit run` does.
void own_damage_log(std::string path);

/// Safe in a signal handler.
bool has_guards() noexcept;
/// Damage to a block that is never freed is found only by looking. It waits for queued work.
void check_guards();
/// What check_guards has found in one of them, or why it could not look.
Result<std::size_t> damaged_blocks(const GuardAllocator& guard);

void end_traces();
/// Removes the damage log too, once it is read.
void remove_scratch();
/// The status to exit with, given what remove_scratch has read.
int status_after_damage(int status) noexcept;

}  // namespace snugfit::python
