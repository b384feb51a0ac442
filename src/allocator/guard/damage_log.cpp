#include "allocator/guard/damage_log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace snugfit::detail {

void log_damage() noexcept {
  const char* const path = std::getenv("SNUGFIT_DAMAGE_LOG");
  if (path == nullptr) return;
  const int log = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
  if (log < 0) return;
  dprintf(log, "%d\n", getpid());
  close(log);
}

}  // namespace snugfit::detail
