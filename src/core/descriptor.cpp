#include "core/descriptor.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <system_error>

#include "core/status.hpp"
#include "core/text.hpp"

namespace snugfit::detail {
namespace {

/// Takes the signal that a failed write has raised on this thread, while it is blocked.
void discard_signal(int number) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, number);
  const timespec no_wait{};
  sigtimedwait(&signals, nullptr, &no_wait);
}

}  // namespace

Status Descriptor::check_path(const std::string& path) {
  if (path.empty() || path.find('\0') != path.npos) {
    return Error(ErrorCode::kInvalidArgument, "a trace's path must not be empty or contain a NUL");
  }
  return {};
}

Result<Descriptor> Descriptor::open(const std::string& path, int flags) {
  SNUGFIT_TRY(check_path(path));
  Descriptor file;
  file.path_ = path;
  do {
    file.number_ = ::open(path.c_str(), flags | O_CLOEXEC, 0666);
  } while (!file.is_open() && errno == EINTR);
  if (!file.is_open()) return file.last_error("open");
  return file;
}

Result<std::string_view> Descriptor::read(std::string& buffer) {
  for (;;) {
    const ssize_t count = ::read(number_, buffer.data(), buffer.size());
    if (count >= 0) return std::string_view(buffer.data(), static_cast<std::size_t>(count));
    if (errno != EINTR) return last_error("read");
  }
}

Status Descriptor::write(std::string_view bytes) {
  sigset_t fatal;
  sigset_t before;
  sigemptyset(&fatal);
  sigaddset(&fatal, SIGPIPE);
  sigaddset(&fatal, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &fatal, &before);
  const ScopeExit unblock([&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); });

  while (!bytes.empty()) {
    const ssize_t count = ::write(number_, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(count));
    } else if (const int cause = errno; cause != EINTR) {
      if (cause == EPIPE || cause == EFBIG) discard_signal(cause == EPIPE ? SIGPIPE : SIGXFSZ);
      errno = cause;
      return last_error("write");
    }
  }
  return {};
}

Status Descriptor::close() {
  if (::close(std::exchange(number_, -1)) == 0 || errno == EINTR) return {};
  return last_error("write");
}

void Descriptor::abandon() noexcept {
  if (is_open()) ::close(std::exchange(number_, -1));
}

Error Descriptor::last_error(const char* action) const {
  const int cause = errno;
  return Error(cause == ENOENT ? ErrorCode::kNotFound : ErrorCode::kIoError,
               std::string("cannot ") + action + " '" + printable(path_, kShownPathBytes) +
                   "': " + std::generic_category().message(cause));
}

}  // namespace snugfit::detail
