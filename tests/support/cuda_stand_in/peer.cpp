// The other process of the tests of sharing. It serves the requests on its standard input.
#include "peer.hpp"

#include <cstdio>
#include <cstdlib>

#include "stand_in.hpp"

namespace cuda_stand_in {
namespace {

constexpr std::size_t kBytes = Config{}.granularity;

void must(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  std::fprintf(stderr, "in the peer: CUDA error %d\n", result);
  std::exit(1);
}

class Server {
 public:
  void serve(Message& message) {
    using Request = Message::Request;
    switch (message.request) {
      case Request::kExportDescriptor:
        return export_pages(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, message.value,
                            &message.value);
      case Request::kExportFabric:
#if CUDA_VERSION >= 12040
        export_pages(CU_MEM_HANDLE_TYPE_FABRIC, message.value, &message.memory);
#endif
        return;
      case Request::kExportPlain:
        must(cuMemAlloc(&block_, kBytes));
        fill(message.value);
        return must(cuIpcGetMemHandle(&message.memory, block_));
      case Request::kExportEvent:
        must(cuEventCreate(&event_, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
        must(cuEventRecord(event_, nullptr));
        return must(cuIpcGetEventHandle(&message.event, event_));
      case Request::kOpen:
        return must(
            cuIpcOpenMemHandle(&block_, message.memory, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
      case Request::kClose:
        return must(cuIpcCloseMemHandle(block_));
      case Request::kFree:
        return must(cuMemFree(block_));
      case Request::kQueueFill:
        return must(cuMemsetD8Async(block_, message.value, kBytes, nullptr));
      case Request::kRecord:
        return must(cuEventRecord(event_, nullptr));
      case Request::kRead:
        message.value = last_byte();
        return;
      case Request::kUuid:
        return must(cuDeviceGetUuid(&message.uuid, 0));
    }
  }

 private:
  void fill(int byte) {
    must(cuMemsetD8Async(block_, byte, kBytes, nullptr));
    must(cuCtxSynchronize());
  }

  int last_byte() {
    unsigned char byte = 0;
    must(cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(&byte), block_ + kBytes - 1, 1, nullptr));
    must(cuCtxSynchronize());
    return byte;
  }

  void export_pages(CUmemAllocationHandleType type, int byte, void* exported) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.requestedHandleTypes = type;
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle = 0;
    must(cuMemCreate(&handle, kBytes, &properties, 0));
    must(cuMemAddressReserve(&block_, kBytes, 0, 0, 0));
    must(cuMemMap(block_, kBytes, 0, handle, 0));
    must(cuMemSetAccess(block_, kBytes, &access, 1));
    fill(byte);
    must(cuMemExportToShareableHandle(exported, handle, type, 0));
  }

  CUdeviceptr block_ = 0;
  CUevent event_ = nullptr;
};

}  // namespace
}  // namespace cuda_stand_in

int main() {
  using namespace cuda_stand_in;
  CUcontext context = nullptr;
  must(cuInit(0));
  must(cuDevicePrimaryCtxRetain(&context, 0));
  must(cuCtxPushCurrent(context));
  Server server;
  Message message{};
  while (recv(STDIN_FILENO, &message, sizeof message, 0) > 0) {
    server.serve(message);
    send(STDIN_FILENO, &message, sizeof message, MSG_NOSIGNAL);
  }
}
