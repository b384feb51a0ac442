#include "device/shared_library.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "core/status.hpp"
#include "core/text.hpp"

namespace snugfit::detail {
namespace {

constexpr std::size_t kMaxQuotedBytes = 400;

bool is_cut_short(int file, std::size_t file_bytes) {
  ElfW(Ehdr) header;
  if (pread(file, &header, sizeof header, 0) != sizeof header ||
      std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_phentsize != sizeof(ElfW(Phdr))) {
    return false;  // dlopen() has a better message for these.
  }
  for (std::size_t index = 0; index < header.e_phnum; ++index) {
    ElfW(Phdr) segment;
    const auto offset = static_cast<off_t>(header.e_phoff + index * sizeof segment);
    if (pread(file, &segment, sizeof segment, offset) != sizeof segment) return true;
    if (segment.p_offset > file_bytes || segment.p_filesz > file_bytes - segment.p_offset) {
      return true;
    }
  }
  return false;
}

/// dlopen() hangs on a pipe, and dies of SIGBUS on a half-copied library.
Status check_file(const std::string& path, const std::string& prefix) {
  const int file = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) {
    const int cause = errno;
    return Error(cause == ENOENT ? ErrorCode::kNotFound : ErrorCode::kIoError,
                 prefix + std::strerror(cause));
  }
  const ScopeExit closing([file] { close(file); });
  struct stat status {};
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) {
    return Error(ErrorCode::kMalformedInput, prefix + "it is not a regular file");
  }
  if (is_cut_short(file, static_cast<std::size_t>(status.st_size))) {
    return Error(ErrorCode::kMalformedInput, prefix + "the file is cut short");
  }
  return {};
}

}  // namespace

std::string quoted_path(const std::string& path) {
  return "'" + printable(path, kMaxQuotedBytes) + "'";
}

Result<SharedLibrary> SharedLibrary::load(const std::string& path, const char* role) {
  const std::string prefix =
      std::string("cannot load the ") + role + " " + quoted_path(path) + ": ";
  if (path.empty() || path.find('\0') != std::string::npos) {
    return Error(ErrorCode::kInvalidArgument, prefix + "that is no file name");
  }
  const bool searched = path.find('/') == std::string::npos;
  if (!searched) SNUGFIT_TRY(check_file(path, prefix));
  if (void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) {
    return SharedLibrary(handle);
  }
  const char* cause = dlerror();
  std::string message = prefix + printable(cause != nullptr ? cause : "", 2 * kMaxQuotedBytes);
  if (searched && access(path.c_str(), F_OK) == 0) {
    message += " (for the file in this folder, put ./ before its name)";
  }
  return Error(searched ? ErrorCode::kNotFound : ErrorCode::kMalformedInput, message);
}

void* SharedLibrary::symbol(const char* name) const noexcept { return dlsym(handle_, name); }

}  // namespace snugfit::detail
