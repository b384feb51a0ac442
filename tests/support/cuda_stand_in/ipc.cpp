// Legacy IPC: plain allocations and events, named to other processes by handles of plain bytes.
#include <unistd.h>

#include <cstring>
#include <string>

#include "state.hpp"

namespace cuda_stand_in {
namespace {

struct EventTicket {
  pid_t process;
  Id event;
};

template <typename Handle, typename Content>
void pack(Handle* handle, const Content& content) {
  static_assert(sizeof content <= sizeof handle->reserved);
  *handle = {};
  std::memcpy(handle->reserved, &content, sizeof content);
}

template <typename Content, typename Handle>
Content unpack_from_peer(const Handle& handle) {
  Content content;
  std::memcpy(&content, handle.reserved, sizeof content);
  if (content.process == getpid()) answer(CUDA_ERROR_INVALID_CONTEXT);
  return content;
}

/// Unlike a signal, this does not reach a process that has ended but was not yet waited for.
bool is_running(pid_t process) {
  return access(("/proc/" + std::to_string(process) + "/exe").c_str(), F_OK) == 0;
}

void require_only_context_of_its_gpu(pid_t exporter, int exporting_gpu) {
  for (const auto& [address, range] : state().ranges) {
    if (range.exporter != exporter || range.gpu != exporting_gpu) continue;
    require(range.context == current_context_id() ||
                state().contexts[range.context].gpu != current_context().gpu,
            "another context of this GPU has memory of that process open",
            CUDA_ERROR_INVALID_CONTEXT);
  }
}

CUdeviceptr open_memory(const Ticket& ticket) {
  const std::shared_ptr<Pages> pages = Pages::from_ticket(ticket);
  if (!pages) answer(CUDA_ERROR_INVALID_HANDLE);
  const std::optional<int> gpu = visible_gpu(pages->label().gpu_identity);
  if (!gpu || (*gpu != current_context().gpu && !state().config.has_peer_access)) {
    answer(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  }
  require_only_context_of_its_gpu(ticket.process, *gpu);
  for (auto& [address, range] : state().ranges) {
    if (range.pages != pages || range.context != current_context_id()) continue;
    ++range.openings;
    return address;
  }
  Range range{Range::Kind::kOpened, pages, ++state().clock, current_context_id(), *gpu};
  range.exporter = ticket.process;
  range.openings = 1;
  return add_device_range(std::move(range));
}

}  // namespace
}  // namespace cuda_stand_in

using namespace cuda_stand_in;

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  return enter(__func__, Needs::kContext, [&] {
    const Range& range = allocation_at(address, {Range::Kind::kPlain});
    pack(handle, range.pages->share({identity_of(range.gpu)}));
  });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  return enter(__func__, Needs::kContext, [&] {
    require_relaxed_mode();
    require(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, "the flag for peer access is required");
    *address = open_memory(unpack_from_peer<Ticket>(handle));
  });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return enter(__func__, Needs::kContext, [&] {
    Range& range = allocation_at(address, {Range::Kind::kOpened});
    require(range.context == current_context_id(), "another context opened the memory",
            CUDA_ERROR_INVALID_CONTEXT);
    if (range.openings > 1) {
      --range.openings;
    } else {
      deallocate(address, {Range::Kind::kOpened});
    }
  });
}

CUresult cuIpcGetEventHandle(CUipcEventHandle* handle, CUevent exported) {
  return enter(__func__, Needs::kContext, [&] {
    Event& event = find_event(exported);
    require(event.may_be_exported, "the event was not created for other processes",
            CUDA_ERROR_INVALID_HANDLE);
    event.is_shared = true;
    finish_if_shared(event);
    pack(handle, EventTicket{getpid(), id_of(exported)});
  });
}

CUresult cuIpcOpenEventHandle(CUevent* opened, CUipcEventHandle handle) {
  return enter(__func__, Needs::kContext, [&] {
    if (!is_running(unpack_from_peer<EventTicket>(handle).process)) {
      answer(CUDA_ERROR_INVALID_HANDLE);
    }
    state().events[++state().clock] = {.context = current_context_id(), .is_shared = true};
    *opened = reinterpret_cast<CUevent>(state().clock);
  });
}
