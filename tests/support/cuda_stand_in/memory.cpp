// Plain allocations, the driver's own pool, and fills and copies.
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "state.hpp"

namespace cuda_stand_in {
namespace {

using Kind = Range::Kind;

// Too much managed memory can hang a GPU, and too much pinned memory the machine.
constexpr std::size_t kMostPinnedAndManagedBytes = std::size_t{1} << 30;

void abort_if_unsafe(std::size_t bytes) {
  if (bytes <= kMostPinnedAndManagedBytes - state().host_bytes) return;
  std::fprintf(stderr,
               "stand-in libcuda: %zu more bytes of pinned or managed memory, with %zu held, would "
               "pass 1 GiB\n",
               bytes, state().host_bytes);
  std::abort();
}

std::size_t free_device_bytes(int gpu) {
  return state().config.memory_bytes - state().device_bytes[gpu];
}

CUdeviceptr allocate(Kind kind, std::size_t bytes) {
  require_relaxed_mode();
  require(bytes != 0, "the size must not be 0");
  Range range{kind, nullptr, ++state().clock, current_context_id(), current_context().gpu};
  if (kind != Kind::kPinned && kind != Kind::kUnified) {
    range.pages = take_device_pages(range.gpu, bytes);
    return add_device_range(std::move(range));
  }
  abort_if_unsafe(bytes);
  if (bytes > state().config.memory_bytes - state().host_bytes) answer(CUDA_ERROR_OUT_OF_MEMORY);
  range.pages = std::make_shared<Pages>(bytes, state().host_bytes);
  const CUdeviceptr address = id_of(range.pages->data());
  state().ranges.emplace(address, std::move(range));
  return address;
}

/// One side of a fill or a copy.
struct Operand {
  struct Piece {
    std::byte* data;
    std::size_t bytes;
  };

  /// The host pages behind the bytes from `offset` to the end of their range, if `gpu` may use
  /// them.
  std::optional<Piece> piece(std::size_t offset, int gpu) const {
    const CUdeviceptr address = span.begin + offset;
    const std::size_t wanted = span.bytes - offset;
    if (pageable) return Piece{reinterpret_cast<std::byte*>(address), wanted};
    const auto found = range_at(address);
    if (found == state().ranges.end()) return {};
    const Range& range = found->second;
    if (range.kind == Kind::kMapping && !range.readers.contains(gpu)) return {};
    const std::size_t skipped = address - found->first;
    return Piece{range.pages->data() + skipped, std::min(wanted, range.pages->bytes() - skipped)};
  }

  bool accessible(int gpu) const {
    for (std::size_t offset = 0; offset < span.bytes;) {
      const std::optional<Piece> next = piece(offset, gpu);
      if (!next) return false;
      offset += next->bytes;
    }
    return true;
  }

  Span span;
  bool pageable;
};

Operand operand(CUdeviceptr address, std::size_t bytes) {
  const bool known =
      range_at(address) != state().ranges.end() || reservation_at(address) != nullptr;
  return {{address, bytes}, !known};
}

/// Where a part of a span lies in the host's pages.
struct Backing {
  CUdeviceptr address;
  Id data;
  std::size_t bytes;
};

/// In the order of their data.
std::vector<Backing> backings_of(Span span) {
  std::vector<Backing> backings;
  const CUdeviceptr end = span.begin + span.bytes;
  for (auto at = range_at(span.begin); at != state().ranges.end() && at->first < end; ++at) {
    const Pages& pages = *at->second.pages;
    const CUdeviceptr from = std::max(span.begin, at->first);
    backings.push_back({from, id_of(pages.data() + (from - at->first)),
                        std::min(end, at->first + pages.bytes()) - from});
  }
  std::sort(backings.begin(), backings.end(), [](auto& a, auto& b) { return a.data < b.data; });
  return backings;
}

/// Copies `from`, or without it writes `value`. Addresses are looked up again when it runs.
void queue_write(const Operand& to, const std::optional<Operand>& from, unsigned char value,
                 CUstream stream) {
  const Id context = find_stream(stream)->context;
  const int gpu = state().contexts[context].gpu;
  const auto accessible = [=] { return to.accessible(gpu) && (!from || from->accessible(gpu)); };
  require(accessible(), "the memory is not mapped, or this GPU was not granted access to it");
  if (are_aliased(to.span, to.span) || (from && are_aliased(to.span, from->span))) {
    report("one operation writes bytes and uses a second address of them");
  }
  Operation write{[=] {
    if (!accessible()) {
      report("queued work touched memory that had gone");
      state().contexts[context].faulted = true;
      return;
    }
    for (std::size_t offset = 0; offset < to.span.bytes;) {
      Operand::Piece target = *to.piece(offset, gpu);
      if (from) {
        const Operand::Piece source = *from->piece(offset, gpu);
        target.bytes = std::min(target.bytes, source.bytes);
        std::memmove(target.data, source.data, target.bytes);
      } else {
        std::memset(target.data, value, target.bytes);
      }
      offset += target.bytes;
    }
  }};
  write.touches = {to.span, from ? from->span : Span{}};
  submit(stream, std::move(write));
}

}  // namespace

Reservation::Reservation(std::size_t size, std::size_t alignment)
    : owner(map_anonymous(size + alignment, PROT_NONE),
            [mapped = size + alignment](void* address) { munmap(address, mapped); }),
      begin((id_of(owner.get()) + alignment - 1) / alignment * alignment),
      bytes(size),
      born(++state().clock) {}

std::shared_ptr<Pages> take_device_pages(int gpu, std::size_t bytes) {
  if (bytes > free_device_bytes(gpu)) answer(CUDA_ERROR_OUT_OF_MEMORY);
  return std::make_shared<Pages>(bytes, state().device_bytes[gpu]);
}

CUdeviceptr add_device_range(Range range) {
  const Reservation addresses(kSkew + range.pages->bytes(), 1);
  range.addresses = addresses.owner;
  state().ranges.emplace(addresses.begin + kSkew, std::move(range));
  return addresses.begin + kSkew;
}

Range& allocation_at(CUdeviceptr address, std::initializer_list<Kind> kinds) {
  const char* rule = "the address is not the base of an allocation of the right kind";
  Range& range = living(state().ranges, address, rule, CUDA_ERROR_INVALID_VALUE);
  require(std::count(kinds.begin(), kinds.end(), range.kind) != 0, rule);
  return range;
}

void deallocate(CUdeviceptr address, std::initializer_list<Kind> kinds) {
  const Range& range = allocation_at(address, kinds);
  require_not_kept_by_capture(range.born);
  report_if_in_use({address, range.pages->bytes()});
  if (range.kind == Kind::kPlain && !range.pages->withdraw_ticket()) {
    report("another process still has the memory open");
  }
  state().ranges.erase(address);
}

std::map<CUdeviceptr, Range>::iterator range_at(CUdeviceptr address) {
  auto after = state().ranges.upper_bound(address);
  if (after == state().ranges.begin()) return state().ranges.end();
  --after;
  return address - after->first < after->second.pages->bytes() ? after : state().ranges.end();
}

const Reservation* reservation_at(CUdeviceptr address) {
  for (const auto& [begin, reservation] : state().reservations) {
    if (address - begin < reservation.bytes) return &reservation;
  }
  return nullptr;
}

bool are_aliased(Span first, Span second) {
  const std::vector<Backing> others = backings_of(second);
  auto nearest = others.begin();
  for (const Backing& one : backings_of(first)) {
    while (nearest != others.end() && nearest->data + nearest->bytes <= one.data) ++nearest;
    for (auto other = nearest; other != others.end() && other->data < one.data + one.bytes;
         ++other) {
      const bool share_bytes = one.data < other->data + other->bytes;
      if (share_bytes && one.address - one.data != other->address - other->data) return true;
    }
  }
  return false;
}

}  // namespace cuda_stand_in

using namespace cuda_stand_in;

CUresult cuMemGetInfo(std::size_t* free, std::size_t* total) {
  return enter(__func__, Needs::kContext, [&] {
    *free = free_device_bytes(current_context().gpu);
    *total = state().config.memory_bytes;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  return enter(__func__, Needs::kContext, [&] { *address = allocate(Kind::kPlain, bytes); });
}

CUresult cuMemAllocManaged(CUdeviceptr* address, std::size_t bytes, unsigned flags) {
  return enter(__func__, Needs::kContext, [&] {
    require(state().config.has_unified_memory, "the GPU has no unified memory",
            CUDA_ERROR_NOT_SUPPORTED);
    require(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST, "no such attachment");
    *address = allocate(Kind::kUnified, bytes);
  });
}

CUresult cuMemHostAlloc(void** address, std::size_t bytes, unsigned) {
  return enter(__func__, Needs::kContext,
               [&] { *address = reinterpret_cast<void*>(allocate(Kind::kPinned, bytes)); });
}

CUresult cuMemFree(CUdeviceptr address) {
  return enter(__func__, Needs::kContext, [&] {
    deallocate(address, {Kind::kPlain, Kind::kUnified});
  });
}

CUresult cuMemFreeHost(void* address) {
  return enter(__func__, Needs::kContext, [&] { deallocate(id_of(address), {Kind::kPinned}); });
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, std::size_t* bytes, CUdeviceptr address) {
  return enter(__func__, Needs::kContext, [&] {
    const auto found = range_at(address);
    if (found == state().ranges.end()) answer(CUDA_ERROR_NOT_FOUND);
    *base = found->first;
    *bytes = found->second.pages->bytes();
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return enter(__func__, Needs::kInit, [&] {
    const auto found = range_at(address);
    if (found == state().ranges.end()) answer(CUDA_ERROR_INVALID_VALUE);
    const Range& range = found->second;
    if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
      *static_cast<int*>(value) = range.gpu;
    } else {
      require(attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE, "the stand-in lacks this attribute");
      *static_cast<unsigned*>(value) =
          range.kind == Kind::kPinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    }
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, std::size_t bytes, CUstream stream) {
  return enter(__func__, Needs::kContext, [&] {
    queue_write({{to, bytes}, false}, {}, value, stream);
  });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  return enter(__func__, Needs::kContext,
               [&] { queue_write(operand(to, bytes), operand(from, bytes), 0, stream); });
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice gpu) {
  return enter(__func__, Needs::kInit, [&] {
    require_gpu(gpu);
    *pool = reinterpret_cast<CUmemoryPool>(Id{1} + gpu);
  });
}

// Its pool keeps nothing, so there is nothing to set or trim.
CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute, void*) {
  return enter(__func__, Needs::kInit, [&] { require_gpu(static_cast<int>(id_of(pool)) - 1); });
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, std::size_t) {
  return enter(__func__, Needs::kInit, [&] { require_gpu(static_cast<int>(id_of(pool)) - 1); });
}

CUresult cuMemAllocAsync(CUdeviceptr* address, std::size_t bytes, CUstream stream) {
  return enter(__func__, Needs::kContext, [&] {
    require_not_capturing(*find_stream(stream));
    if (bytes > free_device_bytes(current_context().gpu)) finish(find_stream(stream));
    *address = allocate(Kind::kPooled, bytes);
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return enter(__func__, Needs::kContext, [&] {
    require_not_capturing(*find_stream(stream));
    allocation_at(address, {Kind::kPooled});
    submit(stream, {[address] { state().ranges.erase(address); }});
  });
}
