#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "allocator/sharing/protocol.hpp"
#include "allocator/sharing/socket.hpp"
#include "allocator/signal.hpp"

namespace snugfit::detail {

/// The connection to one exporting process. All the imports from there share it, since a model's
/// tensors would pass the limit on open files.
class ExporterLink {
 public:
  using Timeout = std::chrono::milliseconds;

  static Result<std::shared_ptr<ExporterLink>> to(const BlockHandle& handle, Timeout timeout);

  std::uint64_t new_import_id() noexcept { return ++last_import_id_; }
  /// An answer that is an error is given as one.
  Result<ExportAnswer> ask(const ImportQuestion& question, Timeout timeout,
                           std::vector<Descriptor>& descriptors);
  /// If the exporter cannot be told now, it learns with the next message, or when the link closes.
  void let_go(std::uint64_t import_id, Timeout timeout) noexcept;

 private:
  Status send(const ImportQuestion& question, LocalSocket::Deadline deadline);
  Status send_unsent(LocalSocket::Deadline deadline);
  Status take_turn_to_ask(LocalSocket::Deadline deadline);

  LocalSocket socket_;
  std::atomic<std::uint64_t> last_import_id_{0};
  // No mutex, as the wait for it could neither time out nor be interrupted.
  std::atomic<bool> is_asking_{false};
  Signal turn_ended_;
  std::atomic<bool> is_stalled_{false};  // So that only the first of many sends waits in vain.
  ForkSafeMutex unsent_mutex_{LockRank::kLeaf};
  std::vector<std::uint64_t> unsent_;  // Imports that have let go.
};

}  // namespace snugfit::detail
