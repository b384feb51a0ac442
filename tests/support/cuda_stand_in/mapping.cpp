// Virtual memory: reservations, physical handles and mappings.
#include <unistd.h>

#include <algorithm>

#include "state.hpp"

namespace cuda_stand_in {
namespace {

int gpu_of(const CUmemLocation& location) {
  require(location.type == CU_MEM_LOCATION_TYPE_DEVICE, "the location must be a GPU");
  require_gpu(location.id);
  return location.id;
}

void require_granular(std::size_t value) {
  require(value % state().config.granularity == 0, "not a multiple of the granularity");
}

bool holds_a_mapping(CUdeviceptr address, std::size_t bytes) {
  const auto next = state().ranges.lower_bound(address);
  return range_at(address) != state().ranges.end() ||
         (next != state().ranges.end() && next->first - address < bytes);
}

Range& mapping_at(CUdeviceptr address, const char* rule) {
  Range& range = living(state().ranges, address, rule, CUDA_ERROR_INVALID_VALUE);
  require(range.kind == Range::Kind::kMapping, rule);
  return range;
}

}  // namespace

CUresult enter_mapping(const char* function, const std::function<void()>& body) {
  return enter(function, Needs::kContext, [&] {
    require(state().config.maps_pages && state().config.driver_version >= 10020,
            "this driver does not map pages", CUDA_ERROR_NOT_SUPPORTED);
    body();
  });
}

CUmemGenericAllocationHandle add_physical(Physical physical) {
  physical.born = ++state().clock;
  state().handles[state().clock] = std::make_shared<Physical>(std::move(physical));
  return state().clock;
}

const std::shared_ptr<Physical>& find_physical(CUmemGenericAllocationHandle handle) {
  return living(state().handles, handle, "no such physical handle", CUDA_ERROR_INVALID_VALUE);
}

}  // namespace cuda_stand_in

using namespace cuda_stand_in;

CUresult cuMemGetAllocationGranularity(std::size_t* granularity,
                                       const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags) {
  return enter_mapping(__func__, [&] {
    gpu_of(properties->location);
    *granularity = state().config.granularity;
  });
}

CUresult cuMemAddressReserve(CUdeviceptr* address, std::size_t bytes, std::size_t alignment,
                             CUdeviceptr /*hint*/, unsigned long long flags) {
  return enter_mapping(__func__, [&] {
    require_relaxed_mode();
    require(bytes != 0 && bytes % sysconf(_SC_PAGESIZE) == 0, "not a multiple of the host's page");
    require((alignment & (alignment - 1)) == 0, "the alignment is no power of two");
    require(flags == 0, "the flags must be 0");
    std::size_t room = state().config.address_space_bytes;
    for (const auto& [begin, reservation] : state().reservations) room -= reservation.bytes;
    if (bytes > room) answer(CUDA_ERROR_OUT_OF_MEMORY);
    const Reservation reservation(bytes, std::max(alignment, state().config.granularity));
    state().reservations.emplace(reservation.begin, reservation);
    *address = reservation.begin;
  });
}

CUresult cuMemAddressFree(CUdeviceptr address, std::size_t bytes) {
  return enter_mapping(__func__, [&] {
    const Reservation* reservation = reservation_at(address);
    require(reservation != nullptr && reservation->begin == address && reservation->bytes == bytes,
            "not exactly what was reserved");
    require(!holds_a_mapping(address, bytes), "the range still holds a mapping");
    require_not_kept_by_capture(reservation->born);
    state().reservations.erase(address);
  });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, std::size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
  return enter_mapping(__func__, [&] {
    require_relaxed_mode();
    require(bytes != 0, "the size must not be 0");
    require_granular(bytes);
    require(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED, "the type must be pinned");
    require(flags == 0, "the flags must be 0");
    const int gpu = gpu_of(properties->location);
    require_flags_offered(*properties);
    *handle = add_physical({take_device_pages(gpu, bytes), *properties});
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return enter_mapping(__func__, [&] {
    Physical& released = *find_physical(handle);
    if (released.references == 1) {
      require_not_kept_by_capture(released.born);
      if (const bool is_mapped = find_physical(handle).use_count() > 1; is_mapped) {
        report_if_mappings_in_use(released);
      }
    }
    if (--released.references == 0) state().handles.erase(handle);
  });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  return enter_mapping(__func__, [&] {
    const auto found = range_at(id_of(address));
    // A failure is promised, and NCCL tells mapped memory from the rest by it.
    if (found == state().ranges.end() || !found->second.physical) answer(CUDA_ERROR_INVALID_VALUE);
    const std::shared_ptr<Physical>& retained = found->second.physical;
    ++retained->references;
    state().handles[retained->born] = retained;
    *handle = retained->born;
  });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties,
                                                CUmemGenericAllocationHandle handle) {
  return enter_mapping(__func__, [&] { *properties = find_physical(handle)->properties; });
}

CUresult cuMemMap(CUdeviceptr address, std::size_t bytes, std::size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return enter_mapping(__func__, [&] {
    require_relaxed_mode();
    const std::shared_ptr<Physical>& mapped = find_physical(handle);
    require(offset == 0, "the offset must be 0", CUDA_ERROR_NOT_SUPPORTED);
    require(flags == 0, "the flags must be 0");
    require_granular(address);
    require(bytes == mapped->pages->bytes(), "a handle is mapped whole", CUDA_ERROR_NOT_SUPPORTED);
    const Reservation* reservation = reservation_at(address);
    require(reservation != nullptr && reservation_at(address + bytes - 1) == reservation,
            "the range is not reserved");
    require(!holds_a_mapping(address, bytes), "the range is already mapped");
    Range mapping{Range::Kind::kMapping, mapped->pages, ++state().clock};
    mapping.gpu = mapped->properties.location.id;
    mapping.physical = mapped;
    state().ranges.emplace(address, std::move(mapping));
  });
}

CUresult cuMemSetAccess(CUdeviceptr address, std::size_t bytes, const CUmemAccessDesc* access,
                        std::size_t count) {
  return enter_mapping(__func__, [&] {
    require_relaxed_mode();
    const char* rule = "the range must be whole mappings, with no gap";
    std::vector<Range*> mappings;
    std::size_t covered = 0;
    for (; covered < bytes; covered += mappings.back()->pages->bytes()) {
      mappings.push_back(&mapping_at(address + covered, rule));
    }
    require(bytes != 0 && covered == bytes, rule);
    for (const Range* mapping : mappings) {
      const bool for_rdma = mapping->physical->properties.allocFlags.gpuDirectRDMACapable != 0;
      if (for_rdma && state().config.rdma == Offer::kOnlyClaims) answer(CUDA_ERROR_UNKNOWN);
    }
    for (Range* mapping : mappings) {
      for (std::size_t index = 0; index < count; ++index) {
        const int gpu = gpu_of(access[index].location);
        require(gpu == mapping->gpu || state().config.has_peer_access, "the GPUs are not peers",
                CUDA_ERROR_INVALID_DEVICE);
        mapping->readers.erase(gpu);
        if (access[index].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE) mapping->readers.insert(gpu);
      }
    }
  });
}

CUresult cuMemUnmap(CUdeviceptr address, std::size_t bytes) {
  return enter_mapping(__func__, [&] {
    const char* rule = "the range must be exactly one mapping";
    const Range& mapping = mapping_at(address, rule);
    require(mapping.pages->bytes() == bytes, rule);
    require_not_kept_by_capture(mapping.born);
    report_if_in_use({address, bytes});
    state().ranges.erase(address);
  });
}
