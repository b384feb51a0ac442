/** @file
 * The numbers that the C API and plug-ins share. None of them ever changes. */
#ifndef SNUGFIT_CODES_H_
#define SNUGFIT_CODES_H_

#include <stdint.h>

/** What a call returns. Later releases may add codes, so treat anything but SNUGFIT_OK as a
 * failure. */
typedef int32_t snugfit_status;
/** The values of a snugfit_status. */
enum {
  SNUGFIT_OK = 0,
  SNUGFIT_OUT_OF_MEMORY = 1,          /**< The request does not fit. */
  SNUGFIT_INVALID_ARGUMENT = 2,       /**< Any bad argument without a code of its own. */
  SNUGFIT_SIZE_OVERFLOW = 3,          /**< A size that no address space could hold. */
  SNUGFIT_BAD_ALIGNMENT = 4,          /**< An alignment that is no power of two. */
  SNUGFIT_DOUBLE_FREE = 5,            /**< The pointer lies in the allocator's free memory. */
  SNUGFIT_FOREIGN_POINTER = 6,        /**< The pointer is not the allocator's. */
  SNUGFIT_INTERIOR_POINTER = 7,       /**< The pointer lies inside a live block. */
  SNUGFIT_NOT_FOUND = 8,              /**< No such device, stream or file. */
  SNUGFIT_UNSUPPORTED = 9,            /**< The device or allocator lacks the ability. */
  SNUGFIT_FAILED_PRECONDITION = 10,   /**< Right call, wrong moment. */
  SNUGFIT_DEVICE_ERROR = 11,          /**< The driver failed, and not for lack of memory. */
  SNUGFIT_CAPTURING = 12,             /**< The call would break a graph capture. */
  SNUGFIT_FORKED = 13,                /**< The device cannot be used in a forked child. */
  SNUGFIT_CORRUPTION = 14,            /**< A guard or an invariant check found damage. */
  SNUGFIT_MALFORMED_INPUT = 15,       /**< A file that does not follow its format. */
  SNUGFIT_IO_ERROR = 16,              /**< A read or a write failed. */
  SNUGFIT_HOST_MEMORY_EXHAUSTED = 17, /**< The host heap could not hold the books. */
  SNUGFIT_PAST_MAX_BYTES = 18,        /**< A resize beyond the block's max_bytes. */
  SNUGFIT_NO_ROOM_IN_PLACE = 19       /**< The addresses to grow into are not free. */
};

/** Where a device's memory lies. */
typedef int32_t snugfit_memory_type;
/** The values of a snugfit_memory_type. */
enum {
  SNUGFIT_MEMORY_DEVICE = 1,
  SNUGFIT_MEMORY_PAGEABLE_HOST = 2,
  SNUGFIT_MEMORY_PINNED_HOST = 3,
  SNUGFIT_MEMORY_UNIFIED = 4
};

/** The direction of a copy. */
typedef int32_t snugfit_copy_kind;
/** The values of a snugfit_copy_kind. */
enum {
  SNUGFIT_COPY_HOST_TO_DEVICE = 0,
  SNUGFIT_COPY_DEVICE_TO_HOST = 1,
  SNUGFIT_COPY_DEVICE_TO_DEVICE = 2
};

#endif
