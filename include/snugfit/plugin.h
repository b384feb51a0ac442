/** @file
 * What a shared library implements to become a snugfit device. It need not link to snugfit.
 *
 * Every function may be called from several threads at once, returns SNUGFIT_OUT_OF_MEMORY for
 * lack of memory, and changes nothing when it fails. `device` is what open() gave, or null. */
#ifndef SNUGFIT_PLUGIN_H_
#define SNUGFIT_PLUGIN_H_

#include <stddef.h>
#include <stdint.h>

#include "codes.h"

#ifdef __cplusplus
extern "C" {
#endif

/** A loader refuses a plug-in of a newer major version. */
#define SNUGFIT_PLUGIN_MAJOR 1
/** A new minor version only appends optional fields and flags, which older loaders ignore. */
#define SNUGFIT_PLUGIN_MINOR 2

/** The bits of a plug-in's `flags`. */
enum {
  SNUGFIT_PLUGIN_HOST_ACCESSIBLE = 1, /**< The host may dereference its addresses. */
  SNUGFIT_PLUGIN_PREFERS_DIRECT = 2,  /**< It pools memory itself, so put no pool on top. */
  /** A forked child may keep calling it, on the streams and memory that it inherited too, and
   * nothing that the child does reaches the parent's memory. */
  SNUGFIT_PLUGIN_SURVIVES_FORK = 4,
  /** Since minor version 1. map() takes a handle that is mapped already. Finished writes show at
   * all of its addresses, and unmap() of one disturbs neither the contents nor work on the
   * others. */
  SNUGFIT_PLUGIN_MAPS_TWICE = 8,
  /** Since minor version 2. wait_event() takes an event of any of the plug-in's devices. The other
   * event functions are still called only on the device that recorded it. */
  SNUGFIT_PLUGIN_SHARES_EVENTS = 16
};

/** A plug-in's description and functions. Leave null the optional ones that it lacks. */
typedef struct snugfit_plugin {
  /** @name Required
   * SNUGFIT_PLUGIN_HEADER fills in the first three.
   * @{ */

  uint32_t struct_size;
  uint16_t major_version;
  uint16_t minor_version;
  const char* name; /**< 1 to 32 letters, digits, '_' or '-'. */
  snugfit_memory_type memory_type;
  uint32_t flags; /**< SNUGFIT_PLUGIN_* bits. */
  /** `bytes` is never 0, and `alignment` is a power of two, at least block_alignment(). */
  snugfit_status (*allocate)(void* device, size_t bytes, size_t alignment, void** address);
  /** `bytes` is what allocate() was asked for. No queued work still uses the memory. */
  snugfit_status (*deallocate)(void* device, void* address, size_t bytes);

  /** @} */
  /** @name Devices
   * Each of these is optional.
   * @{ */

  /** SNUGFIT_NOT_FOUND past the last ordinal. Without open() there is one device, number 0. */
  snugfit_status (*open)(int32_t ordinal, void** device);
  void (*close)(void* device);
  const char* (*last_error)(void); /**< Why this thread's last call failed, or null. */
  snugfit_status (*memory_usage)(void* device, size_t* free_bytes, size_t* total_bytes);

  /** @} */
  /** @name Copies
   * Give both or neither. Each is queued on `*stream`; if `stream` is null, finished on return.
   * @{ */

  snugfit_status (*copy)(void* device, void* to, const void* from, size_t bytes,
                         snugfit_copy_kind kind, void* const* stream);
  snugfit_status (*fill)(void* device, void* to, uint8_t value, size_t bytes, void* const* stream);

  /** @} */
  /** @name Pinned host memory
   * Give both or neither. The rules of allocate() and deallocate() apply.
   * @{ */

  snugfit_status (*allocate_pinned)(void* device, size_t bytes, size_t alignment, void** address);
  snugfit_status (*deallocate_pinned)(void* device, void* address, size_t bytes);

  /** @} */
  /** @name Page mapping
   * Give all or none. Addresses and sizes are multiples of page_bytes().
   * @{ */

  /** A power of two from 4 KiB to 1 GiB, or 0 if this device cannot map. */
  size_t (*page_bytes)(void* device);
  /** A run of addresses with no memory behind it. */
  snugfit_status (*reserve)(void* device, size_t bytes, void** address);
  snugfit_status (*unreserve)(void* device, void* address, size_t bytes);
  /** Physical memory with no address. */
  snugfit_status (*create_handle)(void* device, size_t bytes, uint64_t* handle);
  snugfit_status (*release_handle)(void* device, uint64_t handle, size_t bytes);
  /** A handle is mapped whole, and without SNUGFIT_PLUGIN_MAPS_TWICE at one address at a time. */
  snugfit_status (*map)(void* device, void* address, uint64_t handle, size_t bytes);
  /** Afterwards the address no longer reaches the handle's memory. */
  snugfit_status (*unmap)(void* device, void* address, uint64_t handle, size_t bytes);

  /** @} */
  /** @name Streams
   * Give all or none. Each stream runs its work in order. Only synchronize_event() may block.
   * @{ */

  snugfit_status (*create_stream)(void* device, void** stream);
  snugfit_status (*destroy_stream)(void* device, void* stream); /**< Queued work still runs. */
  snugfit_status (*stream_idle)(void* device, void* stream, int32_t* idle);
  /** Makes a new event, which outlives its stream and may be released while pending. */
  snugfit_status (*record_event)(void* device, void* stream, void** event);
  snugfit_status (*event_done)(void* device, void* event, int32_t* done);
  /** Makes the stream's later work wait for the event. */
  snugfit_status (*wait_event)(void* device, void* stream, void* event);
  snugfit_status (*synchronize_event)(void* device, void* event);
  void (*release_event)(void* device, void* event);

  /** @} */
  /** @name Bounds
   * Since minor version 2. Each is optional, is asked when the device is opened, and may return 0
   * to state nothing. Neither applies to pinned host memory.
   * @{ */

  /** Every block starts on a multiple of this: a power of two from 256 bytes to 64 KiB, and at most
   * page_bytes() if the device maps pages. */
  size_t (*block_alignment)(void* device);
  /** allocate() and create_handle() are never asked for more. It is at least a page and at least
   * the block alignment. */
  size_t (*largest_allocation_bytes)(void* device);
  /** @} */
} snugfit_plugin;

/** Begins a snugfit_plugin's initialiser, with its size and version. */
#define SNUGFIT_PLUGIN_HEADER                                                   \
  .struct_size = sizeof(snugfit_plugin), .major_version = SNUGFIT_PLUGIN_MAJOR, \
  .minor_version = SNUGFIT_PLUGIN_MINOR

/** The one function that a plug-in exports. The table must last as long as the process. */
__attribute__((visibility("default"))) const snugfit_plugin* snugfit_get_plugin(void);

#ifdef __cplusplus
}
#endif

#endif
