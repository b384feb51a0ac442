#pragma once

#include <cuda.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace cuda_stand_in {

/// Allocations start this far into a page, so that nobody can count on more alignment.
inline constexpr std::size_t kSkew = 256;

void* map_anonymous(std::size_t bytes, int protection);

/// What an importer learns about shared pages. It lies in their skew.
struct Label {
  int gpu_identity = 0;
  CUmemAllocationProp properties{};  ///< Empty for a plain allocation.
};

/// Names shared pages in plain bytes, for as long as their exporter keeps them.
struct Ticket {
  pid_t process = 0;
  int descriptor = -1;
  ino_t inode = 0;
};

/// Host pages, which are private until they are shared.
class Pages : public std::enable_shared_from_this<Pages> {
 public:
  /// They count in `account` while they live.
  Pages(std::size_t bytes, std::size_t& account);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  std::byte* data() const { return data_; }
  std::size_t bytes() const { return bytes_; }

  /// The first call moves them into a file, in place. The ticket's descriptor stays theirs.
  Ticket share(const Label& label);
  /// Of shared pages.
  const Label& label() const;

  /// The pages in an exported file, or null. A process has one object for each file, so that
  /// aliases are noticed.
  static std::shared_ptr<Pages> from_descriptor(int descriptor);
  /// The same for another process's ticket. The exporter can tell while these are held.
  static std::shared_ptr<Pages> from_ticket(const Ticket& ticket);
  /// Makes their ticket void, unless a living process holds them through it.
  bool withdraw_ticket();

 private:
  Pages(void* mapped, std::size_t bytes);

  std::byte* data_;
  std::size_t bytes_;
  std::size_t* account_ = nullptr;  ///< Null in an importer.
  int descriptor_ = -1;
};

}  // namespace cuda_stand_in
