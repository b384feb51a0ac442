#pragma once

#include <functional>

namespace snugfit::bench {

/// The calling thread's CPU time, which leaves out the time given to other programs.
double nanoseconds_of(const std::function<void()>& work);

/// For work that waits: on another thread, or on a real driver.
double wall_nanoseconds_of(const std::function<void()>& work);

}  // namespace snugfit::bench
