/** @file
 * snugfit's stable C API. The C++ headers beside this one say more about each call.
 *
 * A call that fails returns why, and keeps a message for snugfit_last_error(). Calls are
 * thread-safe. Handles may be destroyed in any order, but not while another thread uses them.
 * Set each struct's `struct_size`, as SNUGFIT_INIT does: later releases append fields, and zero is
 * every option's default. */
#ifndef SNUGFIT_SNUGFIT_H_
#define SNUGFIT_SNUGFIT_H_

#include <stddef.h>
#include <stdint.h>

#include "codes.h"

#ifdef __cplusplus
extern "C" {
#endif

/** @defgroup basics Handles and structs
 * @{ */

/** @def SNUGFIT_INIT
 * A struct with its size set and all else zero:
 * `snugfit_stats stats = SNUGFIT_INIT(snugfit_stats);` */
#ifdef __cplusplus
#define SNUGFIT_INIT(type)            \
  [] {                                \
    type value{};                     \
    value.struct_size = sizeof value; \
    return value;                     \
  }()
#else
#define SNUGFIT_INIT(type) \
  { .struct_size = sizeof(type) }
#endif

/** A source of memory, and of the streams that work on it. */
typedef struct snugfit_device snugfit_device;
/** A queue of device work. */
typedef struct snugfit_stream snugfit_stream;
/** A pool or a direct allocator, with the guard and the recorder if its options name them. */
typedef struct snugfit_allocator snugfit_allocator;
/** Keeps a callback registered. */
typedef struct snugfit_subscription snugfit_subscription;
/** Another process's block, at an address of this one. */
typedef struct snugfit_import snugfit_import;
/** A program's requests in order, read from a file. */
typedef struct snugfit_trace snugfit_trace;
struct snugfit_plugin;

/** Of the library that is loaded, such as "0.1.0". */
const char* snugfit_version(void);

/** @} */
/** @defgroup errors Errors
 * @{ */

/** A lower-case name such as "out_of_memory". */
const char* snugfit_status_name(snugfit_status status);
/** The message of this thread's last failure, valid until its next one. Empty if there was none. */
const char* snugfit_last_error(void);
/** For a C function that a C++ host calls, where the host expects an exception: throws that failure
 * as a std::exception with its message. The caller's frames need unwind tables, which compilers for
 * x86-64 and Arm64 Linux emit by default. With no failure so far, it returns. */
void snugfit_throw_last_error(void);

/** Why a request did not fit. */
enum {
  SNUGFIT_CAUSE_TOO_MUCH_LIVE_DATA = 1, /**< The live bytes and the request exceed the limit. */
  SNUGFIT_CAUSE_FRAGMENTATION = 2,      /**< Enough is free, but in pieces that cannot be joined. */
  SNUGFIT_CAUSE_PARTLY_USED_PAGES = 3,  /**< The free bytes share pages with live blocks. */
  SNUGFIT_CAUSE_OUTSIDE_MEMORY = 4,     /**< Another allocator, library or process has it. */
  SNUGFIT_CAUSE_PENDING_FREES = 5,      /**< Queued work uses freed blocks; a wait was forbidden. */
  SNUGFIT_CAUSE_GRAPH_MEMORY = 6,       /**< A graph, or a capture under way, keeps free memory. */
  SNUGFIT_CAUSE_ADDRESS_SPACE = 7,      /**< No run of addresses is long enough. */
  SNUGFIT_CAUSE_DRIVER_REFUSAL = 8,     /**< The driver refused, but reports no shortage. */
  SNUGFIT_CAUSE_OPTIONAL = 9,           /**< An optional request, for which nothing was evicted. */
  SNUGFIT_CAUSE_LARGEST_ALLOCATION = 10 /**< The device gives no single piece as large. */
};

/** Why a request failed, as figures. */
typedef struct snugfit_out_of_memory {
  size_t struct_size;
  int64_t cause; /**< One of the SNUGFIT_CAUSE_* values. */
  size_t requested_bytes;
  size_t live_bytes;
  size_t held_bytes;
  size_t limit_bytes;
  size_t largest_free_block;
  size_t pending_bytes;   /**< Freed, but still in use by queued work. */
  size_t graph_bytes;     /**< Not live, but kept for graphs. */
  size_t pinned_bytes;    /**< Free, but in handles or regions that live blocks touch. */
  size_t shared_bytes;    /**< Held by other allocators under the same budget. */
  size_t shortfall_bytes; /**< With this much more room the request would fit. */
  size_t imported_bytes;  /**< Freed, but live until the processes that imported it let go. */
} snugfit_out_of_memory;

/** The figures behind this thread's last failure; SNUGFIT_NOT_FOUND unless that was an allocator
 * running out of memory. This call never changes the last error. */
snugfit_status snugfit_last_out_of_memory(snugfit_out_of_memory* report);

/** @} */
/** @defgroup devices Devices
 * @{ */

/** `name` is "host", "simulated", "cuda:0", "opencl:0" or a plug-in's path. */
snugfit_status snugfit_device_open(const char* name, snugfit_device** device);
/** A plug-in that is linked into the program. The table must outlive the device. */
snugfit_status snugfit_device_open_plugin(const struct snugfit_plugin* table, int32_t ordinal,
                                          snugfit_device** device);
/** One of the devices of the caller's cl_context, which is retained. */
snugfit_status snugfit_device_open_opencl(void* context, int32_t ordinal, snugfit_device** device);
/** The device itself lasts as long as its allocators and streams. Null does nothing. */
void snugfit_device_destroy(snugfit_device* device);

/** The bits of a device's `flags`. */
enum {
  SNUGFIT_DEVICE_HOST_ACCESSIBLE = 1, /**< The host may dereference its addresses. */
  SNUGFIT_DEVICE_HAS_COPIES = 2,      /**< Copies and fills move real bytes. */
  SNUGFIT_DEVICE_HAS_STREAMS = 4,
  SNUGFIT_DEVICE_PREFERS_DIRECT = 8, /**< The driver pools memory itself. */
  SNUGFIT_DEVICE_MAPS_TWICE = 16     /**< A full pool can give free memory a second address. */
};

/** What a device is and can do. The pointers are valid as long as the device. */
typedef struct snugfit_device_info {
  size_t struct_size;
  const char* name;
  const char* description;
  snugfit_memory_type memory_type;
  uint32_t flags;                  /**< SNUGFIT_DEVICE_* bits. */
  size_t total_bytes;              /**< 0 if unknown. */
  size_t page_bytes;               /**< 0 if it cannot map pages. */
  void* native_context;            /**< A cl_context or CUcontext; otherwise null. */
  void* native_device;             /**< A cl_device_id; otherwise null. */
  size_t block_alignment;          /**< Every block starts on a multiple of this. */
  size_t largest_allocation_bytes; /**< The most that its driver gives at once; 0 for no bound. */
} snugfit_device_info;

/** Its answer is fixed when the device is opened. */
snugfit_status snugfit_device_get_info(const snugfit_device* device, snugfit_device_info* info);
/** The driver's estimate of what could still be allocated. */
snugfit_status snugfit_device_get_free_bytes(const snugfit_device* device, size_t* bytes);
/** Queued on `stream`; with null, finished on return. */
snugfit_status snugfit_device_copy(const snugfit_device* device, void* to, const void* from,
                                   size_t bytes, snugfit_copy_kind kind,
                                   const snugfit_stream* stream);
/** Sets each byte to `value`, and is ordered as snugfit_device_copy() is. */
snugfit_status snugfit_device_fill(const snugfit_device* device, void* to, uint8_t value,
                                   size_t bytes, const snugfit_stream* stream);

/** @} */
/** @defgroup streams Streams
 * On CUDA, no stream means the default stream. Elsewhere it is ordered with nothing.
 * @{ */

/** A new stream of the device. Blocks and allocators may outlive it. */
snugfit_status snugfit_stream_create(const snugfit_device* device, snugfit_stream** stream);
/** Wraps the caller's CUstream or cl_command_queue, which must outlive the result. */
snugfit_status snugfit_stream_borrow(const snugfit_device* device, void* native,
                                     snugfit_stream** stream);
/** Queued work still runs. Null does nothing. */
void snugfit_stream_destroy(snugfit_stream* stream);
/** The driver's own handle, such as a CUstream, on which to queue work. */
snugfit_status snugfit_stream_get_native(const snugfit_stream* stream, void** native);
/** Blocks the host until the work queued so far has finished. */
snugfit_status snugfit_stream_synchronize(const snugfit_stream* stream);
/** Makes later work on `stream` wait for what `other` has queued, without blocking the host. */
snugfit_status snugfit_stream_wait_for(const snugfit_stream* stream, const snugfit_stream* other);

/** @} */
/** @defgroup allocators Allocators
 * @{ */

/** From options such as "device=cuda:0,limit=80%,trace=run.csv", which SNUGFIT_CONF overrides.
 * Null options are the defaults; with a null `device` the options name it. */
snugfit_status snugfit_allocator_create(const char* options, const snugfit_device* device,
                                        snugfit_allocator** allocator);
/** Gives back all its memory, live blocks too. Null does nothing. */
void snugfit_allocator_destroy(snugfit_allocator* allocator);
/** A new handle, which the caller destroys. */
snugfit_status snugfit_allocator_get_device(const snugfit_allocator* allocator,
                                            snugfit_device** device);

typedef uint32_t snugfit_tag;   /**< Labels blocks in failure reports. 0 is none. */
typedef uint64_t snugfit_group; /**< Blocks that sleep together, or one graph's. 0 is none. */

/** Equal names give equal tags. A tag and its name last until each creation has been released and
 * no live block has it. Only a program that keeps making new names needs to release them. */
snugfit_status snugfit_tag_create(const char* name, snugfit_tag* tag);
/** Undoes one snugfit_tag_create(). One release too many is SNUGFIT_INVALID_ARGUMENT. */
snugfit_status snugfit_tag_release(snugfit_tag tag);
/** Valid as long as the tag. Empty for 0, and for a number that no tag has. */
const char* snugfit_tag_name(snugfit_tag tag);

/** The bits of a request's or a resize's `flags`. */
enum {
  SNUGFIT_ALLOCATE_RETRY = 1,            /**< Wait a while for other threads to free memory. */
  SNUGFIT_ALLOCATE_NO_HOST_WAIT = 2,     /**< Fail rather than block for queued work. */
  SNUGFIT_ALLOCATE_SHAREABLE = 4,        /**< A plain driver allocation, for legacy IPC and RDMA. */
  SNUGFIT_ALLOCATE_ON_NATIVE_STREAM = 8, /**< Use `native_stream`, even if it is null. */
  SNUGFIT_ALLOCATE_SYNCHRONOUS = 16,     /**< The block is ready for the host and for any stream. */
  SNUGFIT_ALLOCATE_OPTIONAL = 32         /**< Evict nothing for it, and refuse it quickly. */
};

/** All of a request but its size. */
typedef struct snugfit_allocation_options {
  size_t struct_size;
  size_t alignment;             /**< A power of two. Every block gets at least 256. */
  const snugfit_stream* stream; /**< The block is ready for its work; null is no stream. */
  void* native_stream;          /**< A bare handle, which need only be valid during the call. */
  snugfit_group group;
  snugfit_tag tag;
  uint32_t flags;   /**< SNUGFIT_ALLOCATE_* bits. */
  size_t max_bytes; /**< Reserves addresses, and no memory, for snugfit_resize. Needs pages. */
} snugfit_allocation_options;

/** `options` may be null. Zero bytes succeeds with null, unless there is a `max_bytes`. */
snugfit_status snugfit_allocate(snugfit_allocator* allocator, size_t bytes,
                                const snugfit_allocation_options* options, void** pointer);
/** The block is reused only after the work queued so far on `stream`, which may be null, on the
 * stream it was allocated on, and on those named to snugfit_record_use. */
snugfit_status snugfit_free(snugfit_allocator* allocator, void* pointer,
                            const snugfit_stream* stream);
/** Declares that another stream uses a live block. */
snugfit_status snugfit_record_use(snugfit_allocator* allocator, void* pointer,
                                  const snugfit_stream* stream);
/** snugfit_free() with a bare handle, which need only be valid during the call. */
snugfit_status snugfit_free_native(snugfit_allocator* allocator, void* pointer,
                                   void* native_stream);
/** snugfit_record_use() with a bare handle, which need only be valid during the call. */
snugfit_status snugfit_record_use_native(snugfit_allocator* allocator, void* pointer,
                                         void* native_stream);
/** snugfit_free_native() with cudaFreeAsync's promise: the block's work on the handle that it was
 * allocated on has finished, or comes before this one's. */
snugfit_status snugfit_free_native_last(snugfit_allocator* allocator, void* pointer,
                                        void* native_stream);

/** For snugfit_resize(). */
typedef struct snugfit_resize_options {
  size_t struct_size;
  const snugfit_stream* stream; /**< New bytes are ready for its work; null is the block's own. */
  void* native_stream;          /**< A bare handle, which need only be valid during the call. */
  uint32_t flags;               /**< SNUGFIT_ALLOCATE_* bits, but for SHAREABLE. */
} snugfit_resize_options;

/** Changes a live block's size, with no move and no copy. The bytes that it loses are freed in
 * stream order. It grows up to its `max_bytes`, and past that is SNUGFIT_PAST_MAX_BYTES. Without
 * one it grows into free room after it, or is SNUGFIT_NO_ROOM_IN_PLACE. `options` may be null. */
snugfit_status snugfit_resize(snugfit_allocator* allocator, void* pointer, size_t bytes,
                              const snugfit_resize_options* options);
/** realloc, for a live block that the host can address: resizes it in place, or else moves it to an
 * address with this alignment (0 for the default). A failure leaves `*pointer` and its block. */
snugfit_status snugfit_reallocate(snugfit_allocator* allocator, void** pointer, size_t bytes,
                                  size_t alignment);

/** A flag of snugfit_trim(): block for queued work that still uses freed memory. */
enum { SNUGFIT_TRIM_WAIT = 1 };

/** Gives idle memory back to the device. `released_bytes` may be null. */
snugfit_status snugfit_trim(snugfit_allocator* allocator, uint32_t flags, size_t* released_bytes);

/** @} */
/** @defgroup statistics Statistics
 * @{ */

/** An allocator's running figures. */
typedef struct snugfit_stats {
  size_t struct_size;
  uint64_t allocation_count; /**< Successful, non-empty, since the allocator was made. */
  size_t live_blocks;
  size_t live_bytes; /**< As requested. */
  size_t peak_live_bytes;
  size_t held_bytes; /**< Taken from the device. */
  size_t peak_held_bytes;
  size_t largest_allocation; /**< Since the peaks were last reset. */
  size_t largest_free_block; /**< Among the held bytes. */
  size_t limit_bytes;
  uint64_t driver_calls;  /**< Those that take, map or give back memory, failed ones too. */
  uint64_t host_waits;    /**< Times a request blocked for queued work. */
  uint64_t failure_count; /**< Requests refused as out of memory. */
} snugfit_stats;

/** One live block. */
typedef struct snugfit_block_info {
  size_t struct_size;
  size_t requested_bytes;
  size_t granted_bytes; /**< With any rounding. */
  uint64_t id;          /**< Never 0, and never repeated by one allocator. */
  snugfit_group group;
  const char* tag_name; /**< Empty for none. */
  size_t max_bytes;     /**< 0 unless it has addresses of its own to grow into. */
} snugfit_block_info;

/** Fills in as much of `stats` as its `struct_size` allows. */
snugfit_status snugfit_get_stats(const snugfit_allocator* allocator, snugfit_stats* stats);
/** Lowers the peaks to the present figures, and zeroes the largest allocation. */
snugfit_status snugfit_reset_peaks(snugfit_allocator* allocator);
/** The largest request that it could serve just now, if need be after a wait for queued work. */
snugfit_status snugfit_get_available_bytes(const snugfit_allocator* allocator, size_t* bytes);
/** Describes the live block that starts at `pointer`. */
snugfit_status snugfit_get_block_info(const snugfit_allocator* allocator, const void* pointer,
                                      snugfit_block_info* info);
/** Audits the books, and with guard=on every block. Damage is SNUGFIT_CORRUPTION. */
snugfit_status snugfit_check(snugfit_allocator* allocator);

/** @} */
/** @defgroup callbacks Callbacks
 * Each runs under no lock and may call this API. What it is given is valid only during the call,
 * and its own failures are the thread's last error only until it returns.
 * @{ */

/** The live blocks that share a tag. */
typedef struct snugfit_holder {
  size_t struct_size;
  const char* tag_name; /**< Empty for none. */
  size_t bytes;
  size_t blocks;
} snugfit_holder;

/** For snugfit_visit_holders(). */
typedef void (*snugfit_holder_visitor)(const snugfit_holder* holder, void* user);

/** Calls `visitor` for each tag that has live blocks, largest first. The cost grows with the tags,
 * and not with the blocks. */
snugfit_status snugfit_visit_holders(const snugfit_allocator* allocator,
                                     snugfit_holder_visitor visitor, void* user);

/** A request that is about to fail. */
typedef struct snugfit_pressure {
  size_t struct_size;
  const char* allocator_name; /**< Of the allocator that has the request. */
  uint32_t is_own;            /**< 1 if that is the one subscribed to, 0 if it is a neighbour. */
  snugfit_tag tag;            /**< The request's. */
  size_t requested_bytes;
  size_t shortfall_bytes; /**< The part of it that the allocator cannot find. Never 0. */
  size_t least_bytes;     /**< Freeing less than this cannot be enough. */
  size_t freed_bytes;     /**< What this callback has freed for the request so far. */
} snugfit_pressure;

/** For snugfit_on_pressure(). It may free, shrink and trim. */
typedef void (*snugfit_pressure_callback)(const snugfit_pressure* pressure, void* user);
/** For snugfit_on_failure(). `message` is the whole explanation. */
typedef void (*snugfit_failure_observer)(const snugfit_out_of_memory* report, const char* message,
                                         void* user);

/** Subscribes a cache of this allocator's blocks. It is called, on the requesting thread, before a
 * request fails that they could make room for, here or in an allocator with the same budget or
 * device, and again for as long as it frees something and the request is still short. */
snugfit_status snugfit_on_pressure(snugfit_allocator* allocator, snugfit_pressure_callback callback,
                                   void* user, snugfit_subscription** subscription);
/** Subscribes to each request that is refused as out of memory, optional ones too. */
snugfit_status snugfit_on_failure(snugfit_allocator* allocator, snugfit_failure_observer observer,
                                  void* user, snugfit_subscription** subscription);
/** On return the callback is not called again, and no other thread is running it.
 * Null does nothing. */
void snugfit_subscription_destroy(snugfit_subscription* subscription);

/** @} */
/** @defgroup groups Groups, sleep and graph capture
 * The direct allocator has none.
 * @{ */

/** Makes a set of blocks that shares no physical memory with any other. */
snugfit_status snugfit_group_create(snugfit_allocator* allocator, snugfit_group* group);
/** Its live blocks stay valid. `last_use` is the stream of a graph's last replay, or null.
 * A group that is asleep with live blocks is refused. */
snugfit_status snugfit_group_release(snugfit_allocator* allocator, snugfit_group group,
                                     const snugfit_stream* last_use);

/** A flag of snugfit_group_sleep(): do not save the blocks' contents. */
enum { SNUGFIT_SLEEP_DISCARD_CONTENTS = 1 };

/** Gives the group's memory back and keeps its addresses. Needs page mapping. */
snugfit_status snugfit_group_sleep(snugfit_allocator* allocator, snugfit_group group,
                                   uint32_t flags);
/** Backs the same addresses again, or fails and leaves the group asleep. */
snugfit_status snugfit_group_wake(snugfit_allocator* allocator, snugfit_group group);
/** Call just before the driver's own begin-capture. The stream's allocations go to `graph`, whose
 * memory, free or not, then stays in place until the group is released. */
snugfit_status snugfit_capture_begin(snugfit_allocator* allocator, snugfit_group graph,
                                     const snugfit_stream* stream);
/** Call just after the driver's own end-capture. */
snugfit_status snugfit_capture_end(snugfit_allocator* allocator, snugfit_group graph);

/** @} */
/** @defgroup sharing Sharing
 * CUDA device memory, between the processes of one user.
 * @{ */

/** The room that snugfit_export() needs for a handle and its NUL. */
enum { SNUGFIT_HANDLE_SIZE = 160 };
/** A flag of snugfit_export(): do not wait for the device's queued work. */
enum { SNUGFIT_EXPORT_NO_WAIT = 1 };

/** Writes to `handle`, which has room for SNUGFIT_HANDLE_SIZE characters, the text with which other
 * processes can import a live block. While one has it, a free is put off, the block cannot shrink,
 * and its group cannot sleep. */
snugfit_status snugfit_export(snugfit_allocator* allocator, void* pointer, uint32_t flags,
                              char* handle);
/** `device` is the hardware that the block lies on. A `timeout_ms` of 0 means 30 seconds. */
snugfit_status snugfit_import_open(const snugfit_device* device, const char* handle,
                                   uint32_t timeout_ms, snugfit_import** imported);
/** The block's address in this process, and its size. `bytes` may be null. */
snugfit_status snugfit_import_get_block(const snugfit_import* imported, void** pointer,
                                        size_t* bytes);
/** Waits for the device's queued work, and lets go. Null does nothing. */
void snugfit_import_destroy(snugfit_import* imported);

/** @} */
/** @defgroup traces Traces
 * An allocator records one if its options have trace=FILE.
 * @{ */

/** Writes out the rows so far, and reports any trouble that ended the recording. */
snugfit_status snugfit_flush_recording(snugfit_allocator* allocator);

/** A file that was cut off is read up to its last whole row, with a warning. */
snugfit_status snugfit_trace_read(const char* path, snugfit_trace** trace);
/** Null does nothing. */
void snugfit_trace_destroy(snugfit_trace* trace);
/** A new trace of one device's events, since a replay takes only one. */
snugfit_status snugfit_trace_select_device(const snugfit_trace* trace, uint32_t device,
                                           snugfit_trace** selected);

/** How large a trace is. */
typedef struct snugfit_trace_info {
  size_t struct_size;
  uint64_t events;
  size_t devices; /**< Those that have events. */
  size_t streams; /**< The most that any one device has. */
  size_t peak_live_bytes;
  /** The first, such as a cut-off file, or null. Valid as long as the trace. */
  const char* warning;
} snugfit_trace_info;

/** Its figures are over all the trace's devices. */
snugfit_status snugfit_trace_get_info(const snugfit_trace* trace, snugfit_trace_info* info);

/** The bits of a replay's `flags`. */
enum {
  SNUGFIT_REPLAY_VERIFY = 1,         /**< Check that live blocks are aligned and never overlap. */
  SNUGFIT_REPLAY_VERIFY_CONTENTS = 2 /**< Fill each block, and read it back before its free. */
};

/** For snugfit_trace_replay(). */
typedef struct snugfit_replay_options {
  size_t struct_size;
  double scale;    /**< Multiplies every size; 0 means 1. */
  uint32_t passes; /**< 0 means 1. */
  uint32_t flags;  /**< SNUGFIT_REPLAY_* bits. */
} snugfit_replay_options;

/** How far a replay came, and what it cost. */
typedef struct snugfit_replay_result {
  size_t struct_size;
  uint64_t events; /**< Carried out. */
  size_t peak_live_bytes;
  size_t peak_held_bytes;
  uint64_t driver_calls;
  uint64_t host_waits;
  double seconds;        /**< Spent on the events, checks included. */
  uint64_t copied_bytes; /**< Of blocks that could not be resized in place. */
} snugfit_replay_result;

/** Runs the trace and frees all that it allocated. On SNUGFIT_OUT_OF_MEMORY, `result` says how far
 * it came. `options` and `result` may be null. */
snugfit_status snugfit_trace_replay(const snugfit_trace* trace, snugfit_allocator* allocator,
                                    const snugfit_replay_options* options,
                                    snugfit_replay_result* result);
/** The smallest simulated device on which the default pool runs the trace. */
snugfit_status snugfit_trace_find_capacity(const snugfit_trace* trace, size_t* bytes);

/** @} */

#ifdef __cplusplus
}
#endif

#endif
