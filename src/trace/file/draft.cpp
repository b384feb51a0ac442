#include "trace/file/draft.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "core/blocked_signals.hpp"
#include "core/status.hpp"

namespace snugfit::detail {
namespace {

constexpr std::size_t kCopyBytes = 1 << 20;

std::string folder_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == path.npos ? "./" : path.substr(0, slash + 1);
}

/// A name beside a file, which is removed again unless it is moved over that file. Signals wait
/// while it exists.
class PassingName {
 public:
  explicit PassingName(const std::string& target) : folder_(folder_of(target)) {}
  PassingName(const PassingName&) = delete;
  PassingName& operator=(const PassingName&) = delete;
  ~PassingName() {
    if (!name_.empty()) unlink(name_.c_str());
  }

  /// Gives the name to a file that was opened with O_TMPFILE.
  bool link(const Descriptor& file) {
    const std::string source = "/proc/self/fd/" + std::to_string(file.number());
    return take([&](const char* name) {
             return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW);
           }) == 0;
  }

  /// Gives the name to a new file. Returns as open(2) does.
  int create(mode_t mode) {
    return take(
        [&](const char* name) { return open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode); });
  }

  bool move_to(const std::string& target) {
    if (std::rename(name_.c_str(), target.c_str()) != 0) return false;
    name_.clear();
    return true;
  }

 private:
  template <typename Make>
  int take(const Make& make) {
    for (int attempt = 0;; ++attempt) {
      std::string name =
          folder_ + ".snugfit-" + std::to_string(getpid()) + "-" + std::to_string(attempt);
      const int made = make(name.c_str());
      if (made >= 0) name_ = std::move(name);
      if (made >= 0 || errno != EEXIST) return made;
    }
  }

  const BlockedSignals blocked_;
  const std::string folder_;
  std::string name_;
};

std::optional<mode_t> mode_of(const std::string& path) {
  struct stat facts {};
  if (stat(path.c_str(), &facts) != 0) return std::nullopt;
  return facts.st_mode & ACCESSPERMS;
}

Status copy(Descriptor& from, Descriptor& to) {
  if (lseek(from.number(), 0, SEEK_SET) != 0) return from.last_error("read");
  std::string buffer(kCopyBytes, '\0');
  for (;;) {
    const Result<std::string_view> piece = from.read(buffer);
    if (!piece) return piece.error();
    if (piece->empty()) return {};
    SNUGFIT_TRY(to.write(*piece));
  }
}

}  // namespace

Result<Draft> Draft::of(const std::string& path) {
  SNUGFIT_TRY(Descriptor::check_path(path));
  Draft draft;
  char resolved[PATH_MAX];
  draft.target_ = realpath(path.c_str(), resolved) != nullptr ? resolved : path;
  const std::string folder = folder_of(draft.target_);
  draft.file_ = Descriptor(open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, DEFFILEMODE), path);
  if (draft.file_.is_open()) return draft;

  // NFS and others lack O_TMPFILE, but keep an open file whose name is removed.
  PassingName name(draft.target_);
  draft.file_ = Descriptor(name.create(S_IRUSR | S_IWUSR), path);
  if (!draft.file_.is_open()) return draft.file_.last_error("create");
  return draft;
}

Status Draft::publish() {
  const std::optional<mode_t> mode = mode_of(target_);
  const auto keep_mode = [&] {
    if (mode) fchmod(file_.number(), *mode);  // Some file systems have no modes.
  };
  keep_mode();
  PassingName name(target_);
  if (!name.link(file_)) {
    // A file that once had a name cannot get another.
    Descriptor named(name.create(mode.value_or(DEFFILEMODE)), file_.path());
    if (!named.is_open()) return named.last_error("create");
    SNUGFIT_TRY(copy(file_, named));
    file_ = std::move(named);
    keep_mode();
  }
  SNUGFIT_TRY(file_.close());
  return name.move_to(target_) ? Status() : file_.last_error("replace");
}

}  // namespace snugfit::detail
