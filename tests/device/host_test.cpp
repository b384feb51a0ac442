#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

#include "device/host/system_memory.hpp"
#include "support/child_process.hpp"
#include "support/devices.hpp"

namespace snugfit::test {
namespace {

std::size_t resident_bytes(void* address, std::size_t bytes) {
  const std::size_t page = detail::system_page_bytes();
  std::vector<unsigned char> pages(bytes / page);
  if (mincore(address, bytes, pages.data()) != 0) return 0;
  return page * std::count_if(pages.begin(), pages.end(), [](int state) { return state & 1; });
}

/// The kernel's line that starts with `field` for the mapping that holds `address`.
std::string mapping_field(const void* address, std::string_view field) {
  std::ifstream maps("/proc/self/smaps");
  bool inside = false;
  for (std::string line; std::getline(maps, line);) {
    void* first = nullptr;
    void* end = nullptr;
    if (std::sscanf(line.c_str(), "%p-%p ", &first, &end) == 2) {
      inside = first <= address && address < end;
    }
    if (inside && line.starts_with(field)) return line + " ";
  }
  return "";
}

bool has_flag(const void* address, const std::string& flag) {
  return mapping_field(address, "VmFlags:").find(" " + flag + " ") != std::string::npos;
}

class Host : public testing::Test {
 protected:
  void* map_one_page() {
    void* const address = must(device->reserve(kPage));
    handle = must(device->create_handle(kPage));
    must(device->map(address, {&handle, 1}));
    return address;
  }

  std::shared_ptr<HostDevice> device = must(HostDevice::create());
  PhysicalHandle handle;
};

TEST_F(Host, UnmappedPagesLeaveTheProcessAndBecomeInaccessible) {
  void* const address = map_one_page();
  std::memset(address, 1, kPage);
  EXPECT_EQ(resident_bytes(address, kPage), kPage);
  EXPECT_TRUE(has_flag(address, "wr"));
  EXPECT_FALSE(has_flag(address, "sh"));
  must(device->unmap(address, handle));
  EXPECT_EQ(resident_bytes(address, kPage), 0U);
  EXPECT_TRUE(has_flag(address, "mr")) << "the addresses should stay reserved";
  EXPECT_FALSE(has_flag(address, "rd") || has_flag(address, "wr"));
}

TEST_F(Host, AsksForHugePagesWhereTheKernelOffersThemUnlessToldNotTo) {
  const bool offered = std::filesystem::exists("/sys/kernel/mm/transparent_hugepage");
  EXPECT_EQ(has_flag(map_one_page(), "hg"), offered);
  device = must(HostDevice::create({.huge_pages = false}));
  EXPECT_FALSE(has_flag(map_one_page(), "hg"));
}

TEST_F(Host, ReservesMoreAddressesThanItHasMemory) {
  device = must(HostDevice::create({.capacity_bytes = kPage}));
  must(device->unreserve(must(device->reserve(8 * kGiB)), 8 * kGiB));
  EXPECT_TRUE(fails_with(device->reserve(0 - kPage), ErrorCode::kOutOfMemory));
}

TEST_F(Host, CapacityCoversPlainMemoryAndHandles) {
  device = must(HostDevice::create({.capacity_bytes = 2 * kPage}));
  void* const plain = must(device->allocate(kPage));
  map_one_page();
  EXPECT_TRUE(fails_with(device->allocate(1), ErrorCode::kOutOfMemory));
  EXPECT_TRUE(fails_with(device->create_handle(kPage), ErrorCode::kOutOfMemory));
  must(device->deallocate(plain, kPage));
  EXPECT_EQ(must(device->free_bytes()), kPage);
}

TEST_F(Host, RefusesBadOptionsAndMemoryThatIsNotItsOwn) {
  for (const std::size_t page : {std::size_t{0}, std::size_t{512}, 3 * kMiB, 2 * kGiB}) {
    EXPECT_TRUE(fails_with(HostDevice::create({.page_bytes = page}), ErrorCode::kInvalidArgument));
  }
  int local = 0;
  EXPECT_TRUE(fails_with(device->deallocate(&local, 4), ErrorCode::kInvalidArgument));
  EXPECT_TRUE(fails_with(device->unreserve(&local, kPage), ErrorCode::kInvalidArgument));
  EXPECT_TRUE(fails_with(device->enqueue(&local, [] {}), ErrorCode::kInvalidArgument));
  EXPECT_TRUE(fails_with(device->enqueue(nullptr, nullptr), ErrorCode::kInvalidArgument));
  EXPECT_TRUE(fails_with(device->fill(nullptr, 0, 1, {}), ErrorCode::kInvalidArgument));
}

TEST(HostSize, IsTheLowestLimitAmongTheCgroupsAndTheirAncestors) {
  const std::string root = testing::TempDir() + "snugfit-cgroup-" + std::to_string(getpid());
  const auto put = [&](const std::string& path, const char* text) {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text;
  };
  EXPECT_EQ(detail::cgroup_limit_bytes(root), std::nullopt);
  put("/proc/self/cgroup", "5:cpu:/other\n4:blkio,memory:/old/job\n0::/jobs/a:b\n");
  put("/sys/fs/cgroup/jobs/a:b/memory.max", "max\n");
  put("/sys/fs/cgroup/memory/other/memory.limit_in_bytes", "1\n");
  EXPECT_EQ(detail::cgroup_limit_bytes(root), std::nullopt);
  put("/sys/fs/cgroup/jobs/memory.max", "4000\n");
  EXPECT_EQ(detail::cgroup_limit_bytes(root), 4000U);
  put("/sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n");
  EXPECT_EQ(detail::cgroup_limit_bytes(root), 3000U);
  std::filesystem::remove_all(root);
}

TEST_F(Host, AStalledStreamHoldsUpOnlyThoseThatWaitForIt) {
  const Stream stalled = must(Stream::create(device));
  const Stream waiting = must(Stream::create(device));
  const Stream independent = must(Stream::create(device));
  std::string order;
  const Stall stall(*device, stalled.native());
  must(device->enqueue(stalled.native(), [&] { order += "b"; }));
  must(waiting.wait_for(stalled));
  must(device->enqueue(waiting.native(), [&] { order += "c"; }));
  must(device->enqueue(independent.native(), [&] { order += "a"; }));
  must(independent.synchronize());
  EXPECT_FALSE(must(device->stream_idle(waiting.native())));
  stall.resume();
  must(waiting.synchronize());
  EXPECT_EQ(order, "abc");
}

TEST_F(Host, DestroyingAStreamDoesNotWaitButDestroyingTheDeviceDoes) {
  bool ran = false;
  {
    const NativeStream stream = must(device->create_stream());
    const Stall stall(*device, stream);
    must(device->enqueue(stream, [&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      ran = true;
    }));
    must(device->destroy_stream(stream));
    EXPECT_TRUE(fails_with(device->stream_idle(stream), ErrorCode::kInvalidArgument));
  }
  device.reset();
  EXPECT_TRUE(ran);
}

TEST_F(Host, WorkThatThrowsIsReportedOnceAndLaterWorkRuns) {
  bool ran = false;
  must(device->enqueue(nullptr, [] { throw std::runtime_error("bad kernel"); }));
  must(device->enqueue(nullptr, [&] { ran = true; }));
  EXPECT_TRUE(
      fails_with(device->synchronize_stream(nullptr), ErrorCode::kDeviceError, "bad kernel"));
  EXPECT_TRUE(ran);
  must(device->synchronize_stream(nullptr));
}

TEST_F(Host, WorkThatWaitsForItsOwnStreamGetsAnError) {
  Status inside;
  must(device->enqueue(nullptr, [&] { inside = device->synchronize_stream(nullptr); }));
  must(device->synchronize_stream(nullptr));
  EXPECT_TRUE(fails_with(inside, ErrorCode::kFailedPrecondition));
}

TEST_F(Host, InAForkedChildInheritedWorkIsFinishedAndWritesArePrivate) {
  auto* const bytes = static_cast<char*>(map_one_page());
  bytes[0] = 1;
  const Stream stream = must(Stream::create(device));
  const Stall stall(*device, stream.native());
  const NativeEvent event = must(device->record_event(stream.native()));
  EXPECT_TRUE(holds_in_child([&] {
    const bool finished =
        must(device->event_done(event)) && must(device->stream_idle(stream.native()));
    must(device->fill(bytes, 2, 1,
                      kChildMayStartThreads ? std::optional(stream.native()) : std::nullopt));
    must(stream.synchronize());
    return finished && bytes[0] == 2;
  }));
  EXPECT_EQ(bytes[0], 1);
  EXPECT_FALSE(must(device->event_done(event)));
  device->release_event(event);
}

}  // namespace
}  // namespace snugfit::test
