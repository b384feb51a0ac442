#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <exception>
#include <functional>

namespace snugfit::test {

#ifdef __has_feature
#if __has_feature(thread_sanitizer) && !defined(__SANITIZE_THREAD__)
#define __SANITIZE_THREAD__
#endif
#endif

/// ThreadSanitizer kills the child of a threaded process if it starts a thread. GCC 12's also lets
/// a child inherit the lock of its own table of stacks, on which that child then hangs.
#ifdef __SANITIZE_THREAD__
inline constexpr bool kChildMayStartThreads = false;
inline constexpr int kTriesOfAHungChild = 4;
#else
inline constexpr bool kChildMayStartThreads = true;
inline constexpr int kTriesOfAHungChild = 1;
#endif

/// Forks, and tells whether `body` returned true in the child. A child that hangs is killed.
inline bool holds_in_child(const std::function<bool()>& body, int tries = kTriesOfAHungChild) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    try {
      _exit(body() ? 0 : 1);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "in the child: %s\n", error.what());
      _exit(2);
    }
  }
  int status = -1;
  if (child < 0 || waitpid(child, &status, 0) != child) return false;
  const bool has_hung = WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM;
  return has_hung && tries > 1 ? holds_in_child(body, tries - 1) : status == 0;
}

}  // namespace snugfit::test
