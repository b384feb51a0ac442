#pragma once

#include <cuda.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cuda_stand_in {

/// A request to the peer, and then its answer. The peer has one block of memory at a time.
struct Message {
  enum class Request {
    kExportDescriptor,
    kExportFabric,
    kExportPlain,
    kExportEvent,
    kOpen,
    kClose,
    kFree,
    kQueueFill,
    kRecord,
    kRead,
    kUuid,
  };

  Request request;
  int value = 0;  ///< A byte to write, a byte that was read, or a descriptor.
  CUipcMemHandle memory{};
  CUipcEventHandle event{};
  CUuuid uuid{};
};

/// Another process on the stand-in. It is a program of its own, as a mere fork could not use the
/// driver. It ends at the first call that fails.
class Peer {
 public:
  /// Each setting is "NAME=value".
  Peer(std::string program, std::vector<std::string> settings) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) fail();
    socket_ = ends[0];
    std::vector<char*> environment;
    for (std::string& setting : settings) environment.push_back(setting.data());
    for (char** entry = environ; *entry != nullptr; ++entry) {
      // Given a name twice, getenv takes the first and the loader the last.
      const auto replaces = [&](std::string_view setting) {
        return std::string_view(*entry).starts_with(setting.substr(0, setting.find('=') + 1));
      };
      if (std::none_of(settings.begin(), settings.end(), replaces)) environment.push_back(*entry);
    }
    environment.push_back(nullptr);
    char* const words[] = {program.data(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    const int error = posix_spawn(&pid_, words[0], &actions, nullptr, words, environment.data());
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error != 0) fail();
  }
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer() { finish(); }

  /// Lets it end, and gives waitpid's status.
  int finish() {
    if (socket_ < 0) return status_;
    resume();  // Any later, it could cancel the stop that LeakSanitizer waits for at the exit.
    close(std::exchange(socket_, -1));
    waitpid(pid_, &status_, 0);
    return status_;
  }

  pid_t pid() const { return pid_; }

  template <typename Plain = Message>
  Plain ask(Plain message) const {
    constexpr ssize_t kSize = sizeof message;
    if (send(socket_, &message, kSize, MSG_NOSIGNAL) != kSize) fail();
    if (recv(socket_, &message, kSize, 0) != kSize) fail();
    return message;
  }

  /// Leaves it unreaped, which is the harder death to notice.
  void crash() const { signal_and_await(SIGKILL, WEXITED | WNOWAIT); }
  void stop() const { signal_and_await(SIGSTOP, WSTOPPED); }
  void resume() const { kill(pid_, SIGCONT); }

 private:
  void signal_and_await(int signal, int change) const {
    kill(pid_, signal);
    siginfo_t changed;
    waitid(P_PID, pid_, &changed, change);
  }

  [[noreturn]] static void fail() { throw std::runtime_error("the peer does not answer"); }

  pid_t pid_ = 0;
  int socket_ = -1;
  int status_ = 0;
};

}  // namespace cuda_stand_in
