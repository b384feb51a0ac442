#include "device/host/system_memory.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <system_error>

#include "core/address.hpp"
#include "core/status.hpp"
#include "snugfit/bytes.hpp"

// Present whenever the process runs under AddressSanitizer, however this library was built.
extern "C" [[gnu::weak]] void __asan_unpoison_memory_region(const volatile void*, std::size_t);

namespace snugfit::detail {
namespace {

constexpr std::size_t kHugePageBytes = 2 * kMiB;
constexpr int kReserveFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

Error kernel_error(const char* action, std::size_t bytes) {
  const int number = errno;
  return Error(number == ENOMEM ? ErrorCode::kOutOfMemory : ErrorCode::kDeviceError,
               std::string("the system refused to ") + action + " " + format_bytes(bytes) + ": " +
                   std::generic_category().message(number));
}

bool under_memory_checker() noexcept {
  static const bool checked = [] {
    const char* preloaded = std::getenv("LD_PRELOAD");
    return __asan_unpoison_memory_region != nullptr ||
           (preloaded != nullptr && std::strstr(preloaded, "vgpreload_memcheck") != nullptr);
  }();
  return checked;
}

// Later, another thread's fork could come in the middle of it.
[[maybe_unused]] const bool checked_on_loading = under_memory_checker();

void lower(std::optional<std::size_t>& limit, const std::string& file) {
  std::size_t bytes = 0;
  if (std::ifstream(file) >> bytes) limit = std::min(bytes, limit.value_or(bytes));
}

}  // namespace

std::size_t system_page_bytes() noexcept { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

std::optional<std::size_t> cgroup_limit_bytes(const std::string& root) {
  std::optional<std::size_t> limit;
  std::ifstream memberships(root + "/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(memberships, id, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, path)) {
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find(",memory,") == std::string::npos) continue;
    const std::string mount = root + (unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory");
    // Up to the mount itself, which inside a container is the container's own group.
    for (path.insert(0, "/"); !path.empty(); path.resize(path.rfind('/'))) {
      lower(limit, mount + path + (unified ? "/memory.max" : "/memory.limit_in_bytes"));
    }
  }
  return limit;
}

std::size_t system_memory_bytes() {
  const std::size_t machine =
      static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * system_page_bytes();
  return std::min(machine, cgroup_limit_bytes("").value_or(machine));
}

std::optional<std::size_t> unused_address_quota() {
  rlimit quota{};
  if (getrlimit(RLIMIT_AS, &quota) != 0 || quota.rlim_cur == RLIM_INFINITY) return std::nullopt;
  std::size_t mapped_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages;
  return minus(quota.rlim_cur, mapped_pages * system_page_bytes());
}

Result<void*> reserve_addresses(std::size_t bytes, std::size_t alignment) {
  if (bytes > kMaxRequestBytes) {
    return Error(ErrorCode::kOutOfMemory, "no address space holds " + format_bytes(bytes));
  }
  const std::size_t slack = alignment - system_page_bytes();
  void* const start = mmap(nullptr, bytes + slack, PROT_NONE, kReserveFlags, -1, 0);
  if (start == MAP_FAILED) return kernel_error("reserve", bytes);
  const Address aligned = align_up(to_address(start), alignment);
  const std::size_t before = aligned - to_address(start);
  if (before > 0) munmap(start, before);
  if (before < slack) munmap(to_pointer(aligned + bytes), slack - before);
  return to_pointer(aligned);
}

Status release_addresses(void* address, std::size_t bytes) {
  if (munmap(address, bytes) != 0) return kernel_error("release", bytes);
  return {};
}

Status commit_pages(void* address, std::size_t bytes, bool huge_pages) {
  if (mprotect(address, bytes, PROT_READ | PROT_WRITE) != 0) return kernel_error("map", bytes);
  if (huge_pages) madvise(address, bytes, MADV_HUGEPAGE);  // A kernel without them says no.
  return {};
}

Status decommit_pages(void* address, std::size_t bytes) {
  // Mapping afresh, unlike MADV_DONTNEED, also drops locked pages and the commit charge.
  if (mmap(address, bytes, PROT_NONE, kReserveFlags | MAP_FIXED, -1, 0) == MAP_FAILED) {
    return kernel_error("unmap", bytes);
  }
  // Poison would outlive the pages, and be blamed on the next owner of these addresses.
  if (__asan_unpoison_memory_region != nullptr) __asan_unpoison_memory_region(address, bytes);
  return {};
}

void move_pages(void* from, void* to, std::size_t bytes) noexcept {
  // MREMAP_DONTUNMAP, which older headers lack. Without it the reservation would have a hole.
  constexpr int kKeepsTheSourceMapped = 4;
  if (mremap(from, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED | kKeepsTheSourceMapped, to) == to)
    return;
  // The kernel may have unmapped the target before it found the source unfit.
  (void)mmap(to, bytes, PROT_READ | PROT_WRITE, kReserveFlags | MAP_FIXED, -1, 0);
  std::memcpy(to, from, bytes);
}

Result<void*> allocate_plain(std::size_t bytes, bool huge_pages) {
  const std::size_t page = system_page_bytes();
  if (under_memory_checker()) {
    void* address = nullptr;
    errno = posix_memalign(&address, page, bytes);
    if (errno != 0) return kernel_error("allocate", bytes);
    return address;
  }
  const bool huge = huge_pages && bytes >= kHugePageBytes;
  const std::size_t rounded = align_up(bytes, page);
  Result<void*> address = reserve_addresses(rounded, huge ? kHugePageBytes : page);
  if (!address) return address;
  ScopeExit undo([&] { munmap(*address, rounded); });
  SNUGFIT_TRY(commit_pages(*address, rounded, huge));
  undo.dismiss();
  return address;
}

Status free_plain(void* address, std::size_t bytes) {
  if (!under_memory_checker()) return release_addresses(address, bytes);
  std::free(address);
  return {};
}

}  // namespace snugfit::detail
