#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "snugfit/result.hpp"

namespace snugfit::detail {

/// How much of a path a message shows.
inline constexpr std::size_t kShownPathBytes = 300;

/// An open file, whose errors name its path.
class Descriptor {
 public:
  /// `flags` are those of open(2).
  static Result<Descriptor> open(const std::string& path, int flags);
  static Status check_path(const std::string& path);

  Descriptor() noexcept = default;
  /// Takes over what open(2) returned.
  Descriptor(int number, std::string path) noexcept : number_(number), path_(std::move(path)) {}
  Descriptor(Descriptor&& other) noexcept { *this = std::move(other); }
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    path_.swap(other.path_);
    return *this;
  }
  ~Descriptor() { abandon(); }

  bool is_open() const noexcept { return number_ >= 0; }
  int number() const noexcept { return number_; }
  const std::string& path() const noexcept { return path_; }

  /// Fills the start of `buffer`; empty at the end of the file.
  Result<std::string_view> read(std::string& buffer);
  /// A closed pipe or a file size limit is an error here, not a signal that ends the process.
  Status write(std::string_view bytes);
  /// Some file systems report a full disk only now.
  Status close();
  void abandon() noexcept;
  /// The failure of the last system call, as "cannot `action` 'path': reason".
  Error last_error(const char* action) const;

 private:
  int number_ = -1;
  std::string path_;
};

}  // namespace snugfit::detail
