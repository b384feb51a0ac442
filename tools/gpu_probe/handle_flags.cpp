// Whether handles can be made for RDMA and for export. Some drivers offer a flag, then refuse it.
#include <unistd.h>

#include "driver.hpp"
#include "figures.hpp"
#include "parts.hpp"

namespace gpu_probe {
namespace {

struct Flags {
  const char* name;
  bool rdma;
  CUmemAllocationHandleType exported_as;
  std::vector<CUdevice_attribute> offered_by;
};

void export_handle(CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type) {
  union {
    int descriptor;
    unsigned char fabric[CU_IPC_HANDLE_SIZE];
  } exported{};
  MUST(cuMemExportToShareableHandle, &exported, handle, type, 0);
  if (type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) close(exported.descriptor);
}

/// The seconds that it takes to create, map and grant a page. Throws what the driver refuses.
double try_flags(Mapper gpu, const Flags& flags) {
  gpu.properties.allocFlags.gpuDirectRDMACapable = flags.rdma;
  gpu.properties.requestedHandleTypes = flags.exported_as;
  const CUdeviceptr address = gpu.reserve(gpu.page);
  return median_of(15, [&] {
    CUmemGenericAllocationHandle handle = 0;
    const double seconds = seconds_of([&] { gpu.map_page(address, handle = gpu.create_page()); });
    if (flags.exported_as != CU_MEM_HANDLE_TYPE_NONE) export_handle(handle, flags.exported_as);
    MUST(cuMemUnmap, address, gpu.page);
    MUST(cuMemRelease, handle);
    return seconds;
  });
}

}  // namespace

bool probe_handle_flags(const Input& input) {
  constexpr auto kDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  constexpr auto kHasDescriptor = CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED;
  constexpr auto kHasRdma = CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED;
  std::vector<Flags> kinds = {{"none", false, CU_MEM_HANDLE_TYPE_NONE, {}},
                              {"RDMA", true, CU_MEM_HANDLE_TYPE_NONE, {kHasRdma}},
                              {"file descriptor", false, kDescriptor, {kHasDescriptor}},
                              {"both", true, kDescriptor, {kHasRdma, kHasDescriptor}}};
#if CUDA_VERSION >= 12040
  kinds.push_back({"fabric",
                   false,
                   CU_MEM_HANDLE_TYPE_FABRIC,
                   {CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED}});
#endif
  const Mapper gpu(*input.device);
  const auto is_offered = [&](CUdevice_attribute attribute) {
    return attribute_of(*input.device, attribute) != 0;
  };
  for (const Flags& flags : kinds) {
    Row row("Flags of a handle");
    row.add("flags", flags.name);
    try {
      if (std::ranges::all_of(flags.offered_by, is_offered)) {
        const double seconds = try_flags(gpu, flags);
        row.add("accepted", "yes").add("microseconds to create, map and grant", seconds * 1e6);
      } else {
        row.add("accepted", "no: the GPU does not offer it");
      }
    } catch (const std::runtime_error& error) {
      row.add("accepted", std::string("no: ") + error.what());
    }
    row.print();
  }
  return true;
}

}  // namespace gpu_probe
