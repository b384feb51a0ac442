/* A whole snugfit plug-in. The C heap stands in for the 4 GiB of an imagined accelerator.
 *
 *   cc -shared -fPIC $(pkg-config --cflags snugfit) acme.c -o libacme.so
 *   snugfit_check_plugin ./libacme.so */
#define _POSIX_C_SOURCE 200112L
#include <snugfit/plugin.h>
#include <stdatomic.h>
#include <stdlib.h>

static const size_t capacity = (size_t)4 << 30;
static atomic_size_t used;

static snugfit_status acme_allocate(void* device, size_t bytes, size_t alignment, void** address) {
  (void)device;
  size_t before = used;
  do {
    if (bytes > capacity - before) return SNUGFIT_OUT_OF_MEMORY;
  } while (!atomic_compare_exchange_weak(&used, &before, before + bytes));
  if (posix_memalign(address, alignment, bytes) == 0) return SNUGFIT_OK;
  used -= bytes;
  return SNUGFIT_OUT_OF_MEMORY;
}

static snugfit_status acme_deallocate(void* device, void* address, size_t bytes) {
  (void)device;
  free(address);
  used -= bytes;
  return SNUGFIT_OK;
}

/* Optional. It allows limits such as "80%", and lets a failure name the device's free memory. */
static snugfit_status acme_memory_usage(void* device, size_t* free_bytes, size_t* total_bytes) {
  (void)device;
  *free_bytes = capacity - used;
  *total_bytes = capacity;
  return SNUGFIT_OK;
}

const snugfit_plugin* snugfit_get_plugin(void) {
  static const snugfit_plugin plugin = {
      SNUGFIT_PLUGIN_HEADER,
      .name = "acme",
      .memory_type = SNUGFIT_MEMORY_PAGEABLE_HOST,
      .flags = SNUGFIT_PLUGIN_HOST_ACCESSIBLE | SNUGFIT_PLUGIN_SURVIVES_FORK,
      .allocate = acme_allocate,
      .deallocate = acme_deallocate,
      .memory_usage = acme_memory_usage,
  };
  return &plugin;
}
