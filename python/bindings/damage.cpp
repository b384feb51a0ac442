// Gives the guards of a process a last look at their blocks, however it ends.

#include <pthread.h>
#include <semaphore.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <exception>
#include <future>
#include <string>
#include <thread>
#include <vector>

#include "core/fork.hpp"
#include "core/status.hpp"
#include "hooks.hpp"

namespace snugfit::python {
namespace {

constexpr int kExitDamaged = 1;
constexpr std::chrono::seconds kLongestLastCheck{10};
constexpr timespec kLongestHoldInHandler{.tv_sec = 1};

struct WatchedGuards {
  detail::ForkSafeMutex mutex{detail::LockRank::kRegistry};
  std::vector<std::weak_ptr<GuardAllocator>> all;
};
WatchedGuards& watched_guards = *new WatchedGuards;

/// Set in a process that answers for its job, because no `snugfit run` does.
struct OwnLog {
  pid_t owner;
  std::string path;
};
std::atomic<const OwnLog*> own_log{nullptr};

sem_t termination;
// These hold process ids, so that a forked child does not take them for its own.
std::atomic<pid_t> awaiting_termination{0};
std::atomic<pid_t> terminated{0};

void check_guards() {
  std::unique_lock lock(watched_guards.mutex);
  const auto guards = watched_guards.all;
  lock.unlock();
  for (const auto& watched : guards) {
    // A guard reports its own findings. A forked child cannot look at a GPU, and need not.
    if (const auto guard = watched.lock()) (void)guard->check();
  }
}

/// A process that is told to end at once may be stuck, and its streams with it.
void check_guards_in_haste() {
  try {
    std::packaged_task<void()> check(check_guards);
    const std::future<void> done = check.get_future();
    std::thread(std::move(check)).detach();
    if (done.wait_for(kLongestLastCheck) == std::future_status::ready) return;
  } catch (const std::exception&) {
    // The process must end all the same.
  }
  std::fputs("snugfit guard: the process ends before its blocks could be checked\n", stderr);
}

/// Reads and removes this process's own log, if it has one. Returns the status to exit with.
int settle_own_log(int status) {
  const OwnLog* const log = own_log.exchange(nullptr);
  if (log == nullptr || log->owner != getpid()) return status;
  struct stat facts {};
  const bool damaged = stat(log->path.c_str(), &facts) == 0 && facts.st_size > 0;
  unlink(log->path.c_str());
  if (!damaged) return status;
  std::fputs("snugfit: the run failed: the guard found damage\n", stderr);
  return (status & 0xff) == 0 ? kExitDamaged : status;
}

void own_damage_log(const nb::bytes& path) {
  own_log = new OwnLog{getpid(), std::string(view_of(path))};
  // Python's atexit is not told the status, and runs before the interpreter's last frees.
  on_exit(
      [](int status, void*) {
        // In glibc a second exit goes on with the handlers that are left.
        if (const int settled = settle_own_log(status); settled != status) std::exit(settled);
      },
      nullptr);
}

void die_of_termination() {
  std::signal(SIGTERM, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, SIGTERM);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  std::raise(SIGTERM);
}

/// A terminated process must not get as far as an exit of its own.
void stop_if_terminated() {
  while (terminated == getpid()) pause();
}

// A check takes locks, so a thread makes it. A Python handler would never run in a busy process.
void on_termination(int /*number*/, siginfo_t* signal, void* /*context*/) {
  // A child that was forked outside Python has no such thread.
  if (awaiting_termination != getpid()) return die_of_termination();
  terminated = getpid();
  sem_post(&termination);
  if (signal->si_pid == getpid()) stop_if_terminated();
  // The program should get no further, but this thread may hold a lock that the check needs.
  const int interrupted_errno = errno;
  nanosleep(&kLongestHoldInHandler, nullptr);
  errno = interrupted_errno;
}

void await_termination() {
  while (sem_wait(&termination) != 0) {
  }
  check_guards_in_haste();
  settle_own_log(0);
  die_of_termination();
}

/// Call it again in each forked child. It leaves alone a program that deals with SIGTERM itself.
void check_guards_at_termination() {
  struct sigaction action {};
  sigaction(SIGTERM, nullptr, &action);
  // A container's first process ignores the signal by default.
  const bool is_fatal = action.sa_handler == SIG_DFL && getpid() != 1;
  if (!is_fatal && action.sa_sigaction != on_termination) return;

  sem_init(&termination, 0, 0);
  // The thread inherits this mask, so it takes none of the program's signals.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  const detail::ScopeExit unblock([&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); });
  std::thread(await_termination).detach();
  awaiting_termination = getpid();

  action.sa_sigaction = on_termination;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
}

}  // namespace

void watch_guard(const AllocatorStack& stack) {
  if (!stack.guard) return;
  const std::lock_guard lock(watched_guards.mutex);
  std::erase_if(watched_guards.all, [](const auto& guard) { return guard.expired(); });
  watched_guards.all.push_back(stack.guard);
}

void bind_damage(nb::module_& module) {
  module.def("is_guarded", [](const Stack& stack) { return stack.layers->guard != nullptr; });
  module.def("watch_guard", [](const Stack& stack) { watch_guard(*stack.layers); });
  module.def("check_guards_at_exit", [] {
    const GilRelease release;
    check_guards();
    stop_if_terminated();
  });
  module.def("check_guards_at_hasty_exit", [](int status) {
    check_guards_in_haste();
    stop_if_terminated();
    return settle_own_log(status);
  });
  module.def("check_guards_at_termination", check_guards_at_termination);
  module.def("own_damage_log", own_damage_log);
}

}  // namespace snugfit::python
