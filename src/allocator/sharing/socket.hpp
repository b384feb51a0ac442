#pragma once

#include <chrono>
#include <span>
#include <string>
#include <vector>

#include "core/descriptor.hpp"
#include "core/fork.hpp"

namespace snugfit::detail {

/// A local socket for whole messages, with descriptors. No call but wait() blocks, and kNotFound
/// means that the other end has gone.
///
/// Its name is abstract, so it leaves no file behind. A forked child closes it, or the other end
/// would not learn of the parent's death.
class LocalSocket {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  LocalSocket() noexcept;

  Status listen(const std::string& name);
  // These four give false if they must be tried again later.
  Result<bool> connect(const std::string& name);
  Result<bool> accept_from(const LocalSocket& listener);
  Result<bool> send(std::span<const std::byte> message, std::span<const int> descriptors = {});
  Result<bool> receive(std::span<std::byte> message, std::vector<Descriptor>& descriptors);

  /// Fails at the deadline, or if the caller is interrupted.
  static Status check_wait(Deadline deadline);
  /// That, and then waits a moment for poll(2)'s `events`.
  Status wait(short events, Deadline deadline) const;

  bool is_peer_the_same_user() const noexcept;
  int number() const noexcept { return descriptor_.number(); }

 private:
  Status open();

  Descriptor descriptor_;
  ForkSafeMutex opening_{LockRank::kLeaf};
  ForkHooks fork_hooks_;
};

/// As "cannot `action`: reason", from errno.
Error last_system_error(const char* action);

}  // namespace snugfit::detail
