#include "check_plugin/isolation.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <memory>
#include <optional>
#include <thread>

namespace snugfit::conformance {
namespace {

using std::chrono::seconds;

/// What a child leaves for its parent, in memory that they share.
struct Note {
  bool finished;
  bool may_die;
  Verdict verdict;
  char reason[1024];
};

Note* note_to_parent = nullptr;

[[noreturn]] void run_child(Note& note, const std::function<void()>& body) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // A hung child must not outlive a parent that is killed.
  note_to_parent = &note;
  const Outcome outcome = outcome_of("", body);
  note.verdict = outcome.verdict;
  outcome.reason.copy(note.reason, sizeof note.reason - 1);
  note.finished = true;
  std::fflush(stdout);
  _exit(0);
}

/// The child's wait status, or none if it is still there. The parent keeps the time, since a
/// plug-in may block or catch an alarm.
std::optional<int> wait_for(pid_t child, seconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (patience != seconds(0) && std::chrono::steady_clock::now() > deadline) return std::nullopt;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return status;
}

}  // namespace

Outcome isolated(const char* name, seconds patience, const std::function<void()>& body) {
  const auto failure = [&](const std::string& why) { return Outcome{name, Verdict::kFailed, why}; };
  void* const shared =
      mmap(nullptr, sizeof(Note), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return failure(std::string("cannot run it: ") + std::strerror(errno));
  const std::shared_ptr<Note> note(static_cast<Note*>(shared),
                                   [](Note* mapped) { munmap(mapped, sizeof(Note)); });
  std::signal(SIGCHLD, SIG_DFL);  // If it is ignored, a child's status is lost.
  std::fflush(stdout);
  const pid_t child = fork();
  if (child < 0) return failure(std::string("cannot run it: ") + std::strerror(errno));
  if (child == 0) run_child(*note, body);

  const std::optional<int> status = wait_for(child, patience);
  if (!status) {
    kill(child, SIGKILL);
    wait_for(child, patience);  // Not for ever: it may be stuck inside the kernel's driver.
    return failure("it hung for " + std::to_string(patience.count()) + " s");
  }
  // A sanitizer reports through the exit status, even if the check itself passed.
  if (note->finished && (*status == 0 || note->verdict == Verdict::kFailed)) {
    return {name, note->verdict, note->reason};
  }
  if (note->may_die) return {name, Verdict::kPassed, ""};
  if (WIFSIGNALED(*status)) {
    return failure(std::string("it crashed: ") + strsignal(WTERMSIG(*status)));
  }
  return failure("it ended the process with status " + std::to_string(WEXITSTATUS(*status)));
}

void pass_if_it_dies(bool on) {
  note_to_parent->may_die = on;
  if (!on) return;
  // An expected death needs no core file, and no report from a crash handler.
  prctl(PR_SET_DUMPABLE, 0);
  std::signal(SIGSEGV, SIG_DFL);
  std::signal(SIGBUS, SIG_DFL);
}

}  // namespace snugfit::conformance
