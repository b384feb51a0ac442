#include "device/cuda/handle_kind.hpp"

#include <fcntl.h>

#include <array>
#include <cerrno>

namespace snugfit::detail::cuda {
namespace {

enum Ability : unsigned { kFabricExport = 1, kRdmaAccess = 2, kDescriptorExport = 4 };

/// By number, as cuda.h may be older than the driver.
constexpr unsigned kFabricHandleType = 8;
struct AbilityAttribute {
  Ability ability;
  const char* name;
  int attribute;
  int first_driver_version;
};
constexpr std::array<AbilityAttribute, 3> kAbilityAttributes = {
    {{kDescriptorExport, "export", 103, 10020},
     {kRdmaAccess, "RDMA", 110, 11030},
     {kFabricExport, "fabric handles", 128, 12040}}};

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

/// The driver has no error of its own for that.
bool is_short_of_files() {
  const Descriptor trial(::open("/", O_PATH | O_CLOEXEC), {});
  return !trial.is_open() && (errno == EMFILE || errno == ENFILE);
}

/// Nobody could try again later, so one failure must not lose the page.
template <typename Call>
auto undoing_with(Call call) {
  return ScopeExit([call] {
    if (call() != CUDA_SUCCESS) call();
  });
}

/// WSL2 refuses RDMA only when access is granted, and a machine without IMEX refuses fabric at
/// once.
Status try_a_page(const Driver& cu, CUdevice gpu, const HandleKind& kind) {
  const std::size_t page = kind.page_bytes;
  CUmemGenericAllocationHandle handle = 0;
  SNUGFIT_TRY(SNUGFIT_CU(cu, cuMemCreate, &handle, page, &kind.properties, 0));
  const auto release = undoing_with([&] { return cu.cuMemRelease(handle); });
  CUdeviceptr address = 0;
  SNUGFIT_TRY(SNUGFIT_CU(cu, cuMemAddressReserve, &address, page, page, 0, 0));
  const auto unreserve = undoing_with([&] { return cu.cuMemAddressFree(address, page); });
  SNUGFIT_TRY(SNUGFIT_CU(cu, cuMemMap, address, page, 0, handle, 0));
  const auto unmap = undoing_with([&] { return cu.cuMemUnmap(address, page); });
  const CUmemAccessDesc access = full_access(gpu);
  SNUGFIT_TRY(SNUGFIT_CU(cu, cuMemSetAccess, address, page, &access, 1));
  if (!kind.is_exportable()) return {};
  SNUGFIT_TRY(export_handle(cu, handle));
  return {};
}

std::string name_abilities(unsigned abilities) {
  std::string names;
  for (const AbilityAttribute& each : kAbilityAttributes) {
    if ((abilities & each.ability) != 0)
      names += (names.empty() ? "" : " or ") + std::string(each.name);
  }
  return names;
}

}  // namespace

CUmemAccessDesc full_access(CUdevice gpu) noexcept {
  CUmemAccessDesc access{};
  access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  access.location.id = gpu;
  access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  return access;
}

Result<Descriptor> export_handle(const Driver& cu, CUmemGenericAllocationHandle handle) {
  int number = -1;
  const Status exported = SNUGFIT_CU(cu, cuMemExportToShareableHandle, &number, handle,
                                     CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  if (!exported && is_short_of_files())
    return Error(ErrorCode::kIoError, "the exporting process has too many files open (ulimit -n)");
  if (!exported) return exported.error();
  fcntl(number, F_SETFD, FD_CLOEXEC);
  return Descriptor(number, {});
}

Result<HandleKind> choose_handle_kind(const Driver& cu, CUdevice gpu) {
  int driver_version = 0;
  SNUGFIT_TRY(SNUGFIT_CU(cu, cuDriverGetVersion, &driver_version));
  const Result<unsigned> claimed = claimed_abilities(cu, gpu, driver_version);
  if (!claimed) return claimed.error();
  // Every subset, so that the least valuable abilities are the first to go.
  for (unsigned abilities = *claimed;; abilities = (abilities - 1) & *claimed) {
    Result<HandleKind> kind = kind_with(cu, gpu, abilities);
    if (!kind && abilities == 0) return kind;
    if (!kind) continue;
    const Status tried = abilities != 0 ? try_a_page(cu, gpu, *kind) : Status();
    kind->is_untried = !tried && (tried.error().code() == ErrorCode::kOutOfMemory ||
                                  tried.error().code() == ErrorCode::kIoError);
    if (!tried && !kind->is_untried) continue;
    if (abilities != *claimed) {
      kind->fallback =
          "; no " + name_abilities(*claimed & ~abilities) + ", which the driver offers but refuses";
    }
    if (kind->is_untried) {
      kind->fallback +=
          "; no room or no file for a trial page, so its first handle may go without " +
          name_abilities(abilities);
    }
    return kind;
  }
}

}  // namespace snugfit::detail::cuda
