/* Built once for each KIND of faulty, older or newer plug-in. */
#include <signal.h>
#include <snugfit/plugin.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum Kind {
  no_plugin,
  null_table,
  newer_major,
  no_deallocate,
  misaligned,
  overlapping,
  crashing,
  hanging,
  older,
  minor_1,
  newer_minor
};
static const enum Kind kind = KIND;

static snugfit_status allocate(void* device, size_t bytes, size_t alignment, void** address) {
  static _Alignas(256) char only_block[16 << 20];
  (void)device;
  if (bytes > sizeof only_block) return SNUGFIT_OUT_OF_MEMORY;
  if (kind == crashing) raise(SIGKILL);
  if (kind == hanging && unlink(getenv("HANG_ONCE")) == 0) {
    signal(SIGALRM, SIG_IGN); /* The checker must not count on an alarm. */
    pause();
  }
  if (kind == overlapping) {
    *address = only_block;
    return SNUGFIT_OK;
  }
  if (posix_memalign(address, alignment, bytes + 8) != 0) return SNUGFIT_OUT_OF_MEMORY;
  if (kind == misaligned) *address = (char*)*address + 8;
  return SNUGFIT_OK;
}

static snugfit_status deallocate(void* device, void* address, size_t bytes) {
  (void)device, (void)bytes;
  if (kind != overlapping) free((char*)address - (kind == misaligned ? 8 : 0));
  return SNUGFIT_OK;
}

#ifdef IS_no_plugin
#define snugfit_get_plugin some_other_function
#endif

/* The table ends where an unreadable page begins, so a loader that reads past it dies. */
const snugfit_plugin* snugfit_get_plugin(void) {
  struct {
    snugfit_plugin known;
    void* added_later[2];
  } table = {
      {SNUGFIT_PLUGIN_HEADER, .name = "odd", .memory_type = SNUGFIT_MEMORY_PAGEABLE_HOST,
       .flags = SNUGFIT_PLUGIN_HOST_ACCESSIBLE, .allocate = allocate, .deallocate = deallocate},
      {&table, &table}};
  if (kind == null_table) return NULL;
  if (kind == no_deallocate) table.known.deallocate = NULL;
  if (kind == older) table.known.struct_size = offsetof(snugfit_plugin, open);
  if (kind == minor_1) {
    table.known.minor_version = 1;
    table.known.struct_size = offsetof(snugfit_plugin, block_alignment);
  }
  if (kind == newer_major) {
    table.known.major_version += 1;
    table.known.struct_size = offsetof(snugfit_plugin, name);
  }
  if (kind == newer_minor) {
    table.known.minor_version += 1;
    table.known.struct_size = sizeof table;
    table.known.flags |= 1U << 30;
  }
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  char* pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(pages + page, page, PROT_NONE);
  return memcpy(pages + page - table.known.struct_size, &table, table.known.struct_size);
}
