#pragma once

namespace snugfit::detail {

/// Adds this process's id to the file that SNUGFIT_DAMAGE_LOG names, if there is one. Whoever made
/// the file then fails the job, however this process ends and whether or not its parent minds.
void log_damage() noexcept;

}  // namespace snugfit::detail
