#include "trace/file/replace_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "core/status.hpp"
#include "trace/file/draft.hpp"

namespace snugfit::detail {

Status replace_file(const std::string& path, const std::function<Status(Descriptor&)>& write) {
  if (struct stat facts{}; lstat(path.c_str(), &facts) == 0) {
    // Renaming a draft over it would need no leave from the file.
    Result<Descriptor> file = Descriptor::open(path, O_WRONLY | O_CREAT);
    if (!file) return file.error();
    if (fstat(file->number(), &facts) != 0) return file->last_error("inspect");
    // Whoever made an empty file may hold it open, as a shell does standard output.
    if (!S_ISREG(facts.st_mode) || facts.st_size == 0) {
      SNUGFIT_TRY(write(*file));
      return file->close();
    }
  }
  Result<Draft> draft = Draft::of(path);
  if (!draft) return draft.error();
  SNUGFIT_TRY(write(draft->file()));
  return draft->publish();
}

}  // namespace snugfit::detail
