#include "allocator/sharing/socket.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <system_error>

#include "allocator/sharing/protocol.hpp"
#include "core/caller.hpp"

namespace snugfit::detail {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

struct SocketAddress {
  explicit SocketAddress(const std::string& name) {
    const std::size_t copied = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
    length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + copied);
  }
  const sockaddr* get() const noexcept { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{AF_UNIX, {}};
  socklen_t length = 0;
};

/// A message's header, with room for its descriptors.
struct Envelope {
  Envelope(const void* bytes, std::size_t size) : data{const_cast<void*>(bytes), size} {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  iovec data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kPiecesPerAnswer * sizeof(int))> control{};
  msghdr header{};
};

Error other_end_has_gone() { return Error(ErrorCode::kNotFound, "the other process has ended"); }

Result<bool> after_a_failure(const char* action) {
  if (errno == EAGAIN || errno == EINTR) return false;
  if (errno == EPIPE || errno == ECONNRESET || errno == ECONNREFUSED || errno == ENOENT)
    return other_end_has_gone();
  return last_system_error(action);
}

}  // namespace

Error last_system_error(const char* action) {
  const std::string reason = std::generic_category().message(errno);
  return Error(ErrorCode::kIoError, std::string("cannot ") + action + ": " + reason);
}

LocalSocket::LocalSocket() noexcept
    : fork_hooks_(LockRank::kLeaf, &descriptor_, nullptr, nullptr,
                  [](void* descriptor) { static_cast<Descriptor*>(descriptor)->abandon(); }) {}

Status LocalSocket::open() {
  const std::lock_guard lock(opening_);
  if (descriptor_.is_open()) return {};
  descriptor_ = Descriptor(::socket(AF_UNIX, SOCK_SEQPACKET | kSocketFlags, 0), {});
  return descriptor_.is_open() ? Status() : last_system_error("open a socket");
}

Status LocalSocket::listen(const std::string& name) {
  SNUGFIT_TRY(open());
  const SocketAddress address(name);
  if (::bind(number(), address.get(), address.length) == 0 && ::listen(number(), SOMAXCONN) == 0)
    return {};
  return last_system_error("listen for importers");
}

Result<bool> LocalSocket::connect(const std::string& name) {
  SNUGFIT_TRY(open());
  const SocketAddress address(name);
  if (::connect(number(), address.get(), address.length) == 0) return true;
  return after_a_failure("connect");
}

Result<bool> LocalSocket::accept_from(const LocalSocket& listener) {
  const std::lock_guard lock(opening_);
  descriptor_ = Descriptor(::accept4(listener.number(), nullptr, nullptr, kSocketFlags), {});
  return descriptor_.is_open() ? true : after_a_failure("accept an importer");
}

Result<bool> LocalSocket::send(std::span<const std::byte> message,
                               std::span<const int> descriptors) {
  Envelope envelope(message.data(), message.size());
  if (descriptors.empty()) {
    envelope.header.msg_controllen = 0;
  } else {
    envelope.header.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    auto* const rights = reinterpret_cast<cmsghdr*>(envelope.control.data());
    rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), descriptors.data(), descriptors.size_bytes());
  }
  if (::sendmsg(number(), &envelope.header, MSG_NOSIGNAL) >= 0) return true;
  return after_a_failure("send to the other process");
}

Result<bool> LocalSocket::receive(std::span<std::byte> message,
                                  std::vector<Descriptor>& descriptors) {
  descriptors.clear();
  descriptors.reserve(kPiecesPerAnswer);
  Envelope envelope(message.data(), message.size());
  ssize_t size = ::recvmsg(number(), &envelope.header, MSG_CMSG_CLOEXEC);
  // An end that closed with messages unread is reported ahead of those that it sent.
  if (size < 0 && errno == ECONNRESET)
    size = ::recvmsg(number(), &envelope.header, MSG_CMSG_CLOEXEC);
  if (size < 0) return after_a_failure("hear from the other process");
  if (size == 0) return other_end_has_gone();
  const cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.header);
  const bool has_rights = rights != nullptr && rights->cmsg_type == SCM_RIGHTS;
  for (std::size_t at = 0; has_rights && CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
    int received = -1;
    std::memcpy(&received, CMSG_DATA(rights) + at, sizeof received);
    descriptors.emplace_back(received, std::string());
  }
  if (std::cmp_not_equal(size, message.size()) || (envelope.header.msg_flags & MSG_TRUNC) != 0)
    return Error(ErrorCode::kIoError, "the other process sent a message of the wrong size");
  return true;
}

Status LocalSocket::check_wait(Deadline deadline) {
  if (std::chrono::steady_clock::now() >= deadline)
    return Error(ErrorCode::kIoError, "it does not answer, so it may be stopped or stuck");
  return check_interruption();
}

Status LocalSocket::wait(short events, Deadline deadline) const {
  SNUGFIT_TRY(check_wait(deadline));
  pollfd watched{events != 0 ? number() : -1, events, 0};
  ::poll(&watched, 1, static_cast<int>(Caller::kPatience.count()));
  return {};
}

bool LocalSocket::is_peer_the_same_user() const noexcept {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(number(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == ::geteuid();
}

}  // namespace snugfit::detail
