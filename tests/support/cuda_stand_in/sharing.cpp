// The flags of physical handles, and their export and import.
#include <fcntl.h>

#include <cstring>

#include "state.hpp"

namespace cuda_stand_in {
namespace {

constexpr int kAsDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
// By number, as an older cuda.h lacks the names.
constexpr int kAsFabric = 0x8;
constexpr int kFabricAttribute = 128;
#if CUDA_VERSION >= 12040
static_assert(kAsFabric == CU_MEM_HANDLE_TYPE_FABRIC);
static_assert(kFabricAttribute == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED);
#endif

struct Feature {
  Offer offer() const { return is_known() ? state().config.*field : Offer::kNone; }
  bool is_known() const { return state().config.driver_version >= since; }

  Offer Config::*field;
  int attribute;
  int since;
};

constexpr Feature kRdma{&Config::rdma, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
                        11030};
constexpr Feature kDescriptors{
    &Config::descriptors, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 10020};
constexpr Feature kFabric{&Config::fabric, kFabricAttribute, 12040};

void require_offered(const Feature& feature) {
  require(feature.offer() != Offer::kNone, "the GPU does not offer that kind of handle",
          CUDA_ERROR_NOT_SUPPORTED);
}

void require_working(int type) {
  require(type == kAsDescriptor || type == kAsFabric, "no such type of handle on Linux");
  const Feature& feature = type == kAsFabric ? kFabric : kDescriptors;
  require_offered(feature);
  if (feature.offer() == Offer::kWorks) return;
  answer(type == kAsFabric ? CUDA_ERROR_NOT_PERMITTED : CUDA_ERROR_NOT_SUPPORTED);
}

std::shared_ptr<Pages> imported_pages(void* exported, int type) {
  if (type == kAsDescriptor) return Pages::from_descriptor(static_cast<int>(id_of(exported)));
  Ticket ticket;
  std::memcpy(&ticket, exported, sizeof ticket);
  return Pages::from_ticket(ticket);
}

}  // namespace

std::optional<bool> claims_handle_flag(int attribute) {
  for (const Feature& feature : {kRdma, kDescriptors, kFabric}) {
    if (feature.attribute != attribute) continue;
    require(feature.is_known(), "the driver is older than this attribute");
    return feature.offer() != Offer::kNone;
  }
  return {};
}

void require_flags_offered(const CUmemAllocationProp& properties) {
  const int types = properties.requestedHandleTypes;
  require((types & ~(kAsDescriptor | kAsFabric)) == 0, "no such type of handle on Linux");
  if (properties.allocFlags.gpuDirectRDMACapable != 0) require_offered(kRdma);
  if ((types & kAsDescriptor) != 0) require_offered(kDescriptors);
  if ((types & kAsFabric) != 0) require_working(kAsFabric);
}

}  // namespace cuda_stand_in

using namespace cuda_stand_in;

CUresult cuMemExportToShareableHandle(void* exported, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  return enter_mapping(__func__, [&] {
    const Physical& memory = *find_physical(handle);
    require(flags == 0, "the flags must be 0");
    require(!memory.imported && (memory.properties.requestedHandleTypes & type) != 0,
            "the handle was not created for that kind of export");
    require_working(type);
    const Ticket ticket =
        memory.pages->share({identity_of(memory.properties.location.id), memory.properties});
    if (type == kAsDescriptor) {
      const int descriptor = fcntl(ticket.descriptor, F_DUPFD_CLOEXEC, 0);
      if (descriptor < 0) answer(CUDA_ERROR_OPERATING_SYSTEM);
      *static_cast<int*>(exported) = descriptor;
    } else {
      std::memset(exported, 0, CU_IPC_HANDLE_SIZE);
      std::memcpy(exported, &ticket, sizeof ticket);
    }
  });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* exported,
                                        CUmemAllocationHandleType type) {
  return enter_mapping(__func__, [&] {
    require_relaxed_mode();
    require_working(type);
    const std::shared_ptr<Pages> pages = imported_pages(exported, type);
    if (!pages || (pages->label().properties.requestedHandleTypes & type) == 0) {
      answer(CUDA_ERROR_INVALID_VALUE);
    }
    const std::optional<int> gpu = visible_gpu(pages->label().gpu_identity);
    if (!gpu) answer(CUDA_ERROR_NOT_SUPPORTED);
    Physical memory{.pages = pages, .properties = pages->label().properties, .imported = true};
    memory.properties.location.id = *gpu;
    *handle = add_physical(std::move(memory));
  });
}
