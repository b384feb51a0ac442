// The host pages behind all memory, and the files through which processes share them.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "state.hpp"

namespace cuda_stand_in {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr std::uint64_t kMagic = 0x6e69'2d64'6e61'7473;

struct FileHeader {
  std::uint64_t magic = 0;
  std::size_t bytes = 0;
  Label label;
};
static_assert(sizeof(FileHeader) <= kSkew);

/// Skips what is zero, so that untouched pages still cost nothing.
bool write_sparsely(int file, const std::byte* from, std::size_t bytes) {
  static constexpr std::byte kZeros[4096]{};
  if (ftruncate(file, bytes) != 0) return false;
  for (std::size_t at = 0; at < bytes; at += sizeof kZeros) {
    const ssize_t count = std::min(sizeof kZeros, bytes - at);
    if (std::memcmp(from + at, kZeros, count) == 0) continue;
    if (pwrite(file, from + at, count, at) != count) return false;
  }
  return true;
}

ino_t inode_of(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

std::string path_of(const Ticket& ticket) {
  return "/proc/" + std::to_string(ticket.process) + "/fd/" + std::to_string(ticket.descriptor);
}

bool is_valid(const Ticket& ticket) {
  struct stat status {};
  return stat(path_of(ticket).c_str(), &status) == 0 && status.st_ino == ticket.inode;
}

/// A record lock ends with its process. Unlike flock's, it does not pass to a forked child.
bool lock_file(int descriptor, short type) {
  struct flock whole {};
  whole.l_type = type;
  return fcntl(descriptor, F_SETLK, &whole) == 0;
}

std::shared_ptr<Pages> known_pages(ino_t inode) {
  const auto found = state().shared_pages.find(inode);
  return found != state().shared_pages.end() ? found->second.lock() : nullptr;
}

void remember(ino_t inode, const std::shared_ptr<Pages>& pages) {
  std::erase_if(state().shared_pages, [](auto& it) { return it.second.expired(); });
  state().shared_pages[inode] = pages;
}

}  // namespace

void* map_anonymous(std::size_t bytes, int protection) {
  void* address =
      mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) answer(CUDA_ERROR_OUT_OF_MEMORY);
  return address;
}

Pages::Pages(void* mapped, std::size_t bytes)
    : data_(static_cast<std::byte*>(mapped) + kSkew), bytes_(bytes) {}

Pages::Pages(std::size_t bytes, std::size_t& account)
    : Pages(map_anonymous(kSkew + bytes, kReadWrite), bytes) {
  account_ = &account;
  account += bytes;
  std::memset(data_, 0xCD, std::min(bytes, kSkew));  // New memory is not cleared.
}

Pages::~Pages() {
  munmap(data_ - kSkew, kSkew + bytes_);
  if (descriptor_ >= 0) close(descriptor_);
  if (account_ != nullptr) *account_ -= bytes_;
}

Ticket Pages::share(const Label& label) {
  if (descriptor_ < 0) {
    std::byte* const start = data_ - kSkew;
    new (start) FileHeader{kMagic, bytes_, label};
    const int file = memfd_create("cuda-stand-in", MFD_CLOEXEC);
    if (file < 0) answer(CUDA_ERROR_OPERATING_SYSTEM);
    if (!write_sparsely(file, start, kSkew + bytes_) ||
        mmap(start, kSkew + bytes_, kReadWrite, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED) {
      close(file);
      answer(CUDA_ERROR_OUT_OF_MEMORY);
    }
    descriptor_ = file;
    remember(inode_of(file), shared_from_this());
  }
  return {getpid(), descriptor_, inode_of(descriptor_)};
}

const Label& Pages::label() const {
  return reinterpret_cast<const FileHeader*>(data_ - kSkew)->label;
}

std::shared_ptr<Pages> Pages::from_descriptor(int descriptor) {
  FileHeader header;
  if (pread(descriptor, &header, sizeof header, 0) != sizeof header || header.magic != kMagic) {
    return nullptr;
  }
  if (auto known = known_pages(inode_of(descriptor))) return known;
  void* mapped = mmap(nullptr, kSkew + header.bytes, kReadWrite, MAP_SHARED, descriptor, 0);
  if (mapped == MAP_FAILED) return nullptr;
  std::shared_ptr<Pages> pages(new Pages(mapped, header.bytes));
  remember(inode_of(descriptor), pages);
  return pages;
}

std::shared_ptr<Pages> Pages::from_ticket(const Ticket& ticket) {
  if (!is_valid(ticket)) return nullptr;
  // Closing a second descriptor of the file would drop this process's lock.
  if (auto known = known_pages(ticket.inode)) return known;
  const int file = open(path_of(ticket).c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) answer(CUDA_ERROR_OPERATING_SYSTEM);
  // The exporter may have freed them since the first look.
  const bool is_held =
      inode_of(file) == ticket.inode && lock_file(file, F_RDLCK) && is_valid(ticket);
  std::shared_ptr<Pages> pages = is_held ? from_descriptor(file) : nullptr;
  if (pages) {
    pages->descriptor_ = file;
  } else {
    close(file);
  }
  return pages;
}

bool Pages::withdraw_ticket() { return descriptor_ < 0 || lock_file(descriptor_, F_WRLCK); }

}  // namespace cuda_stand_in
