#pragma once

#include <sys/syscall.h>
#include <unistd.h>

namespace snugfit::detail {

inline bool is_main_thread() noexcept { return syscall(SYS_gettid) == getpid(); }

/// Has `kOnExit` called when the main thread returns or calls exit, if this is that thread.
///
/// An atexit handler runs only after the destructors of younger statics, such as a pool's or a
/// driver's own. The main thread's thread-local objects die before any of those.
template <void (*kOnExit)() noexcept>
bool watch_main_thread() noexcept {
  struct Watch {
    ~Watch() { kOnExit(); }
  };
  if (!is_main_thread()) return false;
  static thread_local const Watch watch;
  return true;
}

}  // namespace snugfit::detail
