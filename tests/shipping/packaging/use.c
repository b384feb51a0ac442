/* Allocates on the device that its argument names, or on the host. */
#include <snugfit/snugfit.h>
#include <stdio.h>

int main(int argc, char** argv) {
  snugfit_device* device = NULL;
  snugfit_allocator* allocator = NULL;
  snugfit_stats stats = SNUGFIT_INIT(snugfit_stats);
  void* block = NULL;
  const int failed = snugfit_device_open(argc > 1 ? argv[1] : "host", &device) ||
                     snugfit_allocator_create("limit=64MiB", device, &allocator) ||
                     snugfit_allocate(allocator, 1000, NULL, &block) ||
                     snugfit_device_fill(device, block, 7, 1000, NULL) ||
                     snugfit_get_stats(allocator, &stats) || snugfit_free(allocator, block, NULL);
  if (failed) {
    puts(snugfit_last_error());
  } else {
    printf("live %zu\n", stats.live_bytes);
  }
  snugfit_allocator_destroy(allocator);
  snugfit_device_destroy(device);
  return failed;
}
