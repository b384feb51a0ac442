#include <fcntl.h>

#include <cstring>
#include <filesystem>

#include "support/cuda_stand_in/peer.hpp"
#include "support/cuda_stand_in/started.hpp"

namespace cuda_stand_in {
namespace {

using Request = Message::Request;
constexpr auto kDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
constexpr unsigned kSharedEvent = CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING;

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

/// A violation would fail the test at its end, so an error that a test merely expects is plain.
class Sharing : public StandIn {
 protected:
  ~Sharing() override {
    for (const int descriptor : descriptors_) close(descriptor);
  }

  static Peer start_peer(std::vector<std::string> settings = {}) {
    return Peer(PEER_PROGRAM, std::move(settings));
  }

  int descriptor_from(const Peer& peer, int byte) {
    const int theirs = peer.ask({Request::kExportDescriptor, byte}).value;
    const auto path = "/proc/" + std::to_string(peer.pid()) + "/fd/" + std::to_string(theirs);
    return descriptors_.emplace_back(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  }

  int descriptor_of(CUmemGenericAllocationHandle exported) {
    int descriptor = -1;
    ok(cuMemExportToShareableHandle(&descriptor, exported, kDescriptor, 0));
    return descriptors_.emplace_back(descriptor);
  }

  CUresult import_from(std::intptr_t descriptor) {
    return cuMemImportFromShareableHandle(&handle, reinterpret_cast<void*>(descriptor),
                                          kDescriptor);
  }

  CUdeviceptr view_of(CUmemGenericAllocationHandle mapped) {
    const CUdeviceptr address = reserve(1);
    ok(cuMemMap(address, kPage, 0, mapped, 0));
    ok(grant(address, 1));
    return address;
  }

  void fill(CUdeviceptr address, int byte) {
    ok(cuMemsetD8Async(address, byte, kPage, stream));
    ok(cuStreamSynchronize(stream));
  }

  CUresult open(const CUipcMemHandle& memory) {
    return cuIpcOpenMemHandle(&out, memory, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  }

  CUipcMemHandle export_plain() {
    CUipcMemHandle memory;
    ok(cuIpcGetMemHandle(&memory, plain));
    return memory;
  }

  CUresult try_create() { return cuMemCreate(&handle, kPage, &properties, 0); }

  static int claim(CUdevice_attribute attribute) {
    int value = -1;
    cuDeviceGetAttribute(&value, attribute, 0);
    return value;
  }

 private:
  std::vector<int> descriptors_;
};

// Descriptors.

TEST_F(Sharing, BothProcessesSeeTheSameBytesAndTheyOutliveTheExporter) {
  const Peer peer = start_peer();
  const int descriptor = descriptor_from(peer, 7);
  ok(import_from(descriptor));
  const CUdeviceptr view = view_of(handle);
  EXPECT_EQ(read(view + kPage - 1, stream), 7);
  fill(view, 8);
  EXPECT_EQ(peer.ask({Request::kRead}).value, 8);

  peer.crash();
  EXPECT_EQ(read(view, stream), 8);
  ok(cuMemUnmap(view, kPage));
  ok(cuMemRelease(handle));
  ok(import_from(descriptor));
  EXPECT_EQ(read(view_of(handle), stream), 8);
}

TEST_F(Sharing, AnImportCountsAsAHandleAndNothingElse) {
  const Peer peer = start_peer();
  const int descriptor = descriptor_from(peer, 7);
  const std::ptrdiff_t descriptors = open_descriptors();
  Usage expected = usage();
  ok(import_from(descriptor));
  ++expected.handles;
  EXPECT_EQ(usage(), expected);
  EXPECT_EQ(open_descriptors(), descriptors);
  ok(cuMemRelease(handle));
  EXPECT_EQ(usage().handles, 0u);
  EXPECT_EQ(open_descriptors(), descriptors);
}

TEST_F(Sharing, OnlyAnExportedHandleCostsADescriptor) {
  properties.requestedHandleTypes = kDescriptor;
  const std::ptrdiff_t before = open_descriptors();
  handle = create(1);
  EXPECT_EQ(open_descriptors(), before);
  descriptor_of(handle);
  ok(cuMemRelease(handle));
  EXPECT_EQ(open_descriptors(), before + 1);
}

TEST_F(Sharing, AnImportInTheExporterIsAnAlias) {
  properties.requestedHandleTypes = kDescriptor;
  const CUmemGenericAllocationHandle original = create(1);
  const CUdeviceptr first = view_of(original);
  ok(import_from(descriptor_of(original)));
  const CUdeviceptr second = view_of(handle);
  EXPECT_TRUE(overlap(reinterpret_cast<void*>(first), reinterpret_cast<void*>(second), kPage));
  int again = -1;
  EXPECT_TRUE(rejected(cuMemExportToShareableHandle(&again, handle, kDescriptor, 0), "export"));
}

TEST_F(Sharing, ImportsNothingButAnExport) {
  const int program = ::open(PEER_PROGRAM, O_RDONLY | O_CLOEXEC);
  EXPECT_EQ(import_from(program), CUDA_ERROR_INVALID_VALUE);
  close(program);
  EXPECT_EQ(import_from(program), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Sharing, AGpuKeepsItsIdentityUnderAnotherOrdinal) {
  const Peer peer = start_peer({"CUDA_STAND_IN_FIRST_GPU=1"});
  const CUuuid theirs = peer.ask({Request::kUuid}).uuid;
  for (const int gpu : {0, 1}) {
    CUuuid ours;
    ok(cuDeviceGetUuid(&ours, gpu));
    EXPECT_EQ(std::memcmp(&ours, &theirs, sizeof ours) == 0, gpu == 1);
  }
  ok(import_from(descriptor_from(peer, 7)));
  ok(cuMemGetAllocationPropertiesFromHandle(&properties, handle));
  EXPECT_EQ(properties.location.id, 1);
}

TEST_F(Sharing, MemoryOfAGpuThatIsOutOfReachIsRefused) {
  const Peer peer = start_peer({"CUDA_STAND_IN_FIRST_GPU=1"});
  const CUipcMemHandle memory = peer.ask({Request::kExportPlain}).memory;
  start({.gpus = 1});
  EXPECT_EQ(import_from(descriptor_from(peer, 7)), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_EQ(open(memory), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  start({.has_peer_access = false});
  EXPECT_EQ(open(memory), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
}

// Legacy IPC.

TEST_F(Sharing, OpeningsAreCountedAndShareOneAddress) {
  const Peer peer = start_peer();
  const CUipcMemHandle memory = peer.ask({Request::kExportPlain, 7}).memory;
  const Usage before = usage();
  ok(open(memory));
  const CUdeviceptr first = out;
  ok(open(memory));
  EXPECT_EQ(out, first);
  EXPECT_EQ(usage().device_bytes, before.device_bytes);
  ok(cuIpcCloseMemHandle(out));
  EXPECT_EQ(usage().mappings, 1u);
  EXPECT_EQ(read(out, stream), 7);
  fill(out, 8);
  EXPECT_EQ(peer.ask({Request::kRead}).value, 8);
  EXPECT_TRUE(rejected(cuMemFree(out), "not the base"));
  ok(cuIpcCloseMemHandle(out));
  EXPECT_EQ(usage(), before);
  EXPECT_TRUE(rejected(cuIpcCloseMemHandle(out), "not the base"));
}

TEST_F(Sharing, LegacyIpcTakesOnlyTheBaseOfAPlainAllocationAndItsOneFlag) {
  CUipcMemHandle memory;
  EXPECT_TRUE(rejected(cuIpcGetMemHandle(&memory, plain + 1), "not the base"));
  EXPECT_TRUE(rejected(cuIpcGetMemHandle(&memory, map(1)), "not the base"));
  EXPECT_TRUE(rejected(cuIpcOpenMemHandle(&out, export_plain(), 0), "flag"));
}

TEST_F(Sharing, OpensOnlyWhatAnotherLivingProcessStillHas) {
  EXPECT_EQ(open(export_plain()), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(open({}), CUDA_ERROR_INVALID_HANDLE);
  const Peer peer = start_peer();
  const CUipcMemHandle freed = peer.ask({Request::kExportPlain}).memory;
  peer.ask({Request::kFree});
  const CUipcMemHandle orphaned = peer.ask({Request::kExportPlain}).memory;
  EXPECT_EQ(open(freed), CUDA_ERROR_INVALID_HANDLE);
  peer.crash();
  EXPECT_EQ(open(orphaned), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(Sharing, ClosingWhatQueuedWorkUsesIsAViolation) {
  const Peer peer = start_peer();
  ok(open(peer.ask({Request::kExportPlain}).memory));
  ok(cuMemsetD8Async(out, 1, 1, stream));
  ok(cuIpcCloseMemHandle(out));
  EXPECT_TRUE(reported("queued work still uses"));
}

TEST_F(Sharing, OpenMemoryBelongsToOneContextOfAGpu) {
  const Peer peer = start_peer();
  const CUipcMemHandle memory = peer.ask({Request::kExportPlain}).memory;
  ok(open(memory));
  CUcontext other = nullptr;
#if CUDA_VERSION >= 13000
  ok(cuCtxCreate(&other, nullptr, 0, 0));
#else
  ok(cuCtxCreate(&other, 0, 0));
#endif
  EXPECT_TRUE(rejected(open(memory), "another context of this GPU"));
  EXPECT_TRUE(rejected(cuIpcCloseMemHandle(out), "another context opened"));
}

TEST_F(Sharing, FreeingWhatALivingProcessHasOpenIsAViolation) {
  const Peer peer = start_peer();
  const auto lend = [&] {
    ok(cuMemAlloc(&plain, kPage));
    peer.ask({.request = Request::kOpen, .memory = export_plain()});
  };
  lend();
  ok(cuMemFree(plain));
  EXPECT_TRUE(reported("still has the memory open"));
  lend();
  peer.ask({Request::kClose});
  ok(cuMemFree(plain));
  lend();
  peer.crash();
  ok(cuMemFree(plain));
}

TEST_F(Sharing, AnEventIsExportedOnlyIfItWasMadeForIt) {
  CUevent event = nullptr;
  CUipcEventHandle exported;
  EXPECT_TRUE(rejected(cuEventCreate(&event, CU_EVENT_INTERPROCESS), "timing"));
  EXPECT_TRUE(rejected(cuIpcGetEventHandle(&exported, make_event(stream)), "not created for"));
  ok(cuEventCreate(&event, kSharedEvent));
  ok(cuIpcGetEventHandle(&exported, event));
  EXPECT_EQ(cuIpcOpenEventHandle(&event, exported), CUDA_ERROR_INVALID_CONTEXT);
}

TEST_F(Sharing, AnotherProcessSeesQueuedWorkOnlyBehindAnEvent) {
  const Peer peer = start_peer();
  ok(open(peer.ask({Request::kExportPlain, 7}).memory));
  peer.ask({Request::kQueueFill, 8});
  EXPECT_EQ(read(out, stream), 7);
  const CUipcEventHandle exported = peer.ask({Request::kExportEvent}).event;
  CUevent event = nullptr;
  ok(cuIpcOpenEventHandle(&event, exported));
  EXPECT_EQ(cuEventQuery(event), CUDA_SUCCESS);
  EXPECT_EQ(read(out, stream), 8);

  peer.ask({Request::kQueueFill, 9});
  peer.ask({Request::kRecord});
  ok(cuStreamWaitEvent(stream, event, 0));
  EXPECT_EQ(read(out, stream), 9);
  peer.crash();
  EXPECT_EQ(cuIpcOpenEventHandle(&event, exported), CUDA_ERROR_INVALID_HANDLE);
}

// The flags of handles.

TEST_F(Sharing, AnAddressGivesBackItsHandleEvenAfterARelease) {
  properties.allocFlags.gpuDirectRDMACapable = 1;
  const CUmemGenericAllocationHandle original = create(1);
  auto* const inside = reinterpret_cast<void*>(view_of(original) + 1);
  ok(cuMemRelease(original));
  ok(cuMemRetainAllocationHandle(&handle, inside));
  ok(cuMemRetainAllocationHandle(&handle, inside));
  EXPECT_EQ(handle, original);
  ok(cuMemRelease(handle));
  CUmemAllocationProp found{};
  ok(cuMemGetAllocationPropertiesFromHandle(&found, handle));
  EXPECT_EQ(found.allocFlags.gpuDirectRDMACapable, 1);
  ok(cuMemRelease(handle));
  EXPECT_TRUE(rejected(cuMemRelease(handle), "no such physical handle"));
  EXPECT_EQ(cuMemRetainAllocationHandle(&handle, reinterpret_cast<void*>(plain)),
            CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Sharing, RdmaIsOfferedAsConfigured) {
  constexpr auto kAttribute = CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED;
  properties.allocFlags.gpuDirectRDMACapable = 1;
  start({.rdma = Offer::kNone});
  EXPECT_EQ(claim(kAttribute), 0);
  EXPECT_TRUE(rejected(try_create(), "does not offer"));
  start({.driver_version = 11020});
  claim(kAttribute);
  EXPECT_TRUE(reported("older than this attribute"));
  EXPECT_TRUE(rejected(try_create(), "does not offer"));
  start({.rdma = Offer::kOnlyClaims});
  EXPECT_EQ(claim(kAttribute), 1);
  EXPECT_EQ(grant(map_twice(), 1), CUDA_ERROR_UNKNOWN);
}

TEST_F(Sharing, DescriptorsAreOfferedAsConfigured) {
  constexpr auto kAttribute = CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED;
  properties.requestedHandleTypes = kDescriptor;
  start({.descriptors = Offer::kNone});
  EXPECT_EQ(claim(kAttribute), 0);
  EXPECT_TRUE(rejected(try_create(), "does not offer"));
  EXPECT_TRUE(rejected(import_from(-1), "does not offer"));
  start({.descriptors = Offer::kOnlyClaims});
  EXPECT_EQ(claim(kAttribute), 1);
  int descriptor = -1;
  EXPECT_EQ(cuMemExportToShareableHandle(&descriptor, create(1), kDescriptor, 0),
            CUDA_ERROR_NOT_SUPPORTED);
}

#if CUDA_VERSION >= 12040
TEST_F(Sharing, FabricHandlesAreOfferedAsConfigured) {
  constexpr auto kAttribute = CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_FABRIC;
  EXPECT_EQ(claim(kAttribute), 1);
  EXPECT_EQ(try_create(), CUDA_ERROR_NOT_PERMITTED);
  start({.fabric = Offer::kNone});
  EXPECT_EQ(claim(kAttribute), 0);
  EXPECT_TRUE(rejected(try_create(), "does not offer"));
  start({.driver_version = 12030});
  claim(kAttribute);
  EXPECT_TRUE(reported("older than this attribute"));

  start({.fabric = Offer::kWorks});
  const Peer peer = start_peer({"CUDA_STAND_IN_FABRIC=1"});
  Message exported = peer.ask({Request::kExportFabric, 7});
  ok(cuMemImportFromShareableHandle(&handle, &exported.memory, CU_MEM_HANDLE_TYPE_FABRIC));
  EXPECT_EQ(read(view_of(handle), stream), 7);
}
#endif

}  // namespace
}  // namespace cuda_stand_in
