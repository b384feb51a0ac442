#include "device/cuda/handle_kind.hpp"

#include <array>

#include "core/descriptor.hpp"

namespace snugfit::detail::cuda {
namespace {

enum Ability : unsigned { kFabricExport = 1, kRdmaAccess = 2, kDescriptorExport = 4 };

/// By number, as cuda.h may be older than the driver.
constexpr unsigned kFabricHandleType = 8;
struct AbilityAttribute {
  Ability ability;
  int attribute;
  int first_driver_version;
};
constexpr std::array<AbilityAttribute, 3> kAbilityAttributes = {
    {{kDescriptorExport, 103, 10020}, {kRdmaAccess, 110, 11030}, {kFabricExport, 128, 12040}}};

Result<unsigned> claimed_abilities(const Driver& cu, CUdevice gpu, int version) {
  unsigned abilities = 0;
  for (const AbilityAttribute& each : kAbilityAttributes) {
    if (version < each.first_driver_version) continue;
    int is_claimed = 0;
    SNUGFIT_TRY(SNUGFIT_CU(cu, cuDeviceGetAttribute, &is_claimed,
                           static_cast<CUdevice_attribute>(each.attribute), gpu));
    if (is_claimed != 0) abilities |= each.ability;
  }
  return abilities;
}

Result<HandleKind> kind_with(const Driver& cu, CUdevice gpu, unsigned abilities) {
  HandleKind kind;
  kind.properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  kind.properties.location = full_access(gpu).location;
  kind.properties.allocFlags.gpuDirectRDMACapable = (abilities & kRdmaAccess) != 0 ? 1 : 0;
  unsigned types = (abilities & kFabricExport) != 0 ? kFabricHandleType : 0;
  if ((abilities & kDescriptorExport) != 0) types |= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  kind.properties.requestedHandleTypes = static_cast<CUmemAllocationHandleType>(types);
  SNUGFIT_TRY(SNUGFIT_CU(cu, cuMemGetAllocationGranularity, &kind.page_bytes, &kind.properties,
                         CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  return kind;
}

/// WSL2 refuses RDMA only when access is granted, and a machine without IMEX refuses fabric at once.
Status try_a_page(const Driver& cu, CUdevice gpu, const HandleKind& kind) {
  const std::size_t page = kind.page_bytes;
  CUmemGenericAllocationHandle handle = 0;
  SNUGFIT_TRY(SNUGFIT_CU(cu, cuMemCreate, &handle, page, &kind.properties, 0));
  const ScopeExit release([&] { cu.cuMemRelease(handle); });
  CUdeviceptr address = 0;
  SNUGFIT_TRY(SNUGFIT_CU(cu, cuMemAddressReserve, &address, page, page, 0, 0));
  const ScopeExit unreserve([&] { cu.cuMemAddressFree(address, page); });
  SNUGFIT_TRY(SNUGFIT_CU(cu, cuMemMap, address, page, 0, handle, 0));
  const ScopeExit unmap([&] { cu.cuMemUnmap(address, page); });
  const CUmemAccessDesc access = full_access(gpu);
  SNUGFIT_TRY(SNUGFIT_CU(cu, cuMemSetAccess, address, page, &access, 1));
  if (!kind.is_exportable()) return {};
  int number = -1;
  SNUGFIT_TRY(SNUGFIT_CU(cu, cuMemExportToShareableHandle, &number, handle,
                         CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
  const Descriptor closed(number, {});
  return {};
}

/// Most machines that claim fabric are not set up for it, and lose nothing by that.
std::string describe_fallback(unsigned lost) {
  std::string text;
  if ((lost & kRdmaAccess) != 0) text += "; no RDMA, which the driver offers but refuses";
  if ((lost & kDescriptorExport) != 0) text += "; no export, which the driver offers but refuses";
  return text;
}

}  // namespace

CUmemAccessDesc full_access(CUdevice gpu) noexcept {
  CUmemAccessDesc access{};
  access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  access.location.id = gpu;
  access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  return access;
}

Result<HandleKind> choose_handle_kind(const Driver& cu, CUdevice gpu, int driver_version) {
  const Result<unsigned> claimed = claimed_abilities(cu, gpu, driver_version);
  if (!claimed) return claimed.error();
  // Every subset, so that the least valuable abilities are the first to go.
  for (unsigned abilities = *claimed;; abilities = (abilities - 1) & *claimed) {
    Result<HandleKind> kind = kind_with(cu, gpu, abilities);
    if (!kind && abilities == 0) return kind;
    if (!kind) continue;
    const Status tried = abilities != 0 ? try_a_page(cu, gpu, *kind) : Status();
    // A full GPU shows nothing, so its claims stand, but for the one that is mostly false.
    const bool is_unknown = !tried && tried.error().code() == ErrorCode::kOutOfMemory;
    if (!tried && !(is_unknown && (abilities & kFabricExport) == 0)) continue;
    kind->fallback = describe_fallback(*claimed & ~abilities);
    return kind;
  }
}

}  // namespace snugfit::detail::cuda
