/** @file
 * An allocator of the C API as ONNX Runtime's CPU allocator, for release 1.18 or later. It is all
 * in this header, so the library does not depend on ONNX Runtime. */
#ifndef SNUGFIT_ONNXRUNTIME_H_
#define SNUGFIT_ONNXRUNTIME_H_

#include <onnxruntime_c_api.h>
#include <string.h>

#include "snugfit.h"

/** Its kernels read up to 30 bytes past a buffer, which its own allocators allow for. */
enum { SNUGFIT_ORT_OVERREAD_BYTES = 32 };

/** Pass `&adaptor.base` to RegisterAllocator. It and its allocator must stay where they are until
 * the environment, its sessions and their outputs have been released. */
typedef struct snugfit_ort_allocator {
  OrtAllocator base;
  /** @privatesection */
  snugfit_allocator* allocator;
  OrtMemoryInfo* memory_info;
  snugfit_tag run_tag;
  snugfit_tag weights_tag;
} snugfit_ort_allocator;

/* Null would crash its kernels. An exception becomes an OrtStatus with the whole explanation. */
static inline void* snugfit_ort_take_(OrtAllocator* base, size_t bytes, snugfit_tag tag) {
  snugfit_allocation_options options = SNUGFIT_INIT(snugfit_allocation_options);
  const size_t padded = bytes + SNUGFIT_ORT_OVERREAD_BYTES;
  void* block = NULL;
  options.tag = tag;
  if (bytes != 0 && snugfit_allocate(((snugfit_ort_allocator*)base)->allocator,
                                     padded > bytes ? padded : bytes, &options, &block)) {
    snugfit_throw_last_error();
  }
  return block;
}

static inline void* ORT_API_CALL snugfit_ort_alloc_(OrtAllocator* base, size_t bytes) {
  return snugfit_ort_take_(base, bytes, ((snugfit_ort_allocator*)base)->run_tag);
}

static inline void* ORT_API_CALL snugfit_ort_reserve_(OrtAllocator* base, size_t bytes) {
  return snugfit_ort_take_(base, bytes, ((snugfit_ort_allocator*)base)->weights_tag);
}

static inline void ORT_API_CALL snugfit_ort_free_(OrtAllocator* base, void* block) {
  (void)snugfit_free(((snugfit_ort_allocator*)base)->allocator, block, NULL);
}

static inline const OrtMemoryInfo* ORT_API_CALL snugfit_ort_info_(const OrtAllocator* base) {
  return ((const snugfit_ort_allocator*)base)->memory_info;
}

/** Fills in the adaptor. The host must be able to address the allocator's memory. Returns null, or
 * why it failed. */
static inline OrtStatus* snugfit_ort_allocator_init(snugfit_ort_allocator* adaptor,
                                                    const OrtApi* api,
                                                    snugfit_allocator* allocator) {
  snugfit_device_info info = SNUGFIT_INIT(snugfit_device_info);
  snugfit_device* device = NULL;
  memset(adaptor, 0, sizeof *adaptor);
  const int failed = snugfit_allocator_get_device(allocator, &device) ||
                     snugfit_device_get_info(device, &info) ||
                     snugfit_tag_create("onnxruntime", &adaptor->run_tag) ||
                     snugfit_tag_create("onnxruntime weights", &adaptor->weights_tag);
  snugfit_device_destroy(device);
  if (failed) return api->CreateStatus(ORT_INVALID_ARGUMENT, snugfit_last_error());
  if (!(info.flags & SNUGFIT_DEVICE_HOST_ACCESSIBLE)) {
    return api->CreateStatus(ORT_INVALID_ARGUMENT,
                             "the host cannot address this allocator's memory");
  }
  adaptor->base.version = ORT_API_VERSION;
  adaptor->base.Alloc = snugfit_ort_alloc_;
  adaptor->base.Reserve = snugfit_ort_reserve_;
  adaptor->base.Free = snugfit_ort_free_;
  adaptor->base.Info = snugfit_ort_info_;
  adaptor->allocator = allocator;
  return api->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &adaptor->memory_info);
}

/** Undoes snugfit_ort_allocator_init(). The allocator stays the caller's. */
static inline void snugfit_ort_allocator_release(snugfit_ort_allocator* adaptor,
                                                 const OrtApi* api) {
  api->ReleaseMemoryInfo(adaptor->memory_info);
  adaptor->memory_info = NULL;
}

/** Makes a session use the registered allocator. It also turns memory patterns off: one is a single
 * block for a whole run, which may be refused although the run would fit without it. */
static inline OrtStatus* snugfit_ort_configure_session(const OrtApi* api,
                                                       OrtSessionOptions* options) {
  OrtStatus* const status = api->AddSessionConfigEntry(options, "session.use_env_allocators", "1");
  return status != NULL ? status : api->DisableMemPattern(options);
}

#endif
