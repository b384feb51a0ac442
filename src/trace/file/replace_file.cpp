#include "trace/file/replace_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstdlib>

#include "core/status.hpp"

namespace snugfit::detail {

Status replace_file(const std::string& path, const std::function<Status(Descriptor&)>& write) {
  Result<Descriptor> file = Descriptor::open(path, O_WRONLY | O_CREAT);
  if (!file) return file.error();
  struct stat facts {};
  if (fstat(file->number(), &facts) != 0) return file->last_error("inspect");
  if (!S_ISREG(facts.st_mode) || facts.st_size == 0) {
    SNUGFIT_TRY(write(*file));
    return file->close();
  }

  // The draft lies beside what a link leads to, so that the link stays one.
  char target[PATH_MAX];
  if (realpath(path.c_str(), target) == nullptr) return file->last_error("replace");
  std::string folder = target;
  folder.resize(folder.rfind('/') + 1);
  Result<Descriptor> draft = Descriptor::create_unique(folder + ".snugfit-");
  if (!draft) return draft.error();
  ScopeExit discard([&] { unlink(draft->path().c_str()); });
  SNUGFIT_TRY(write(*draft));
  fchmod(draft->number(), facts.st_mode & ACCESSPERMS);  // Some file systems have no modes.
  SNUGFIT_TRY(draft->close());
  if (std::rename(draft->path().c_str(), target) != 0) return file->last_error("replace");
  discard.dismiss();
  return {};
}

}  // namespace snugfit::detail
