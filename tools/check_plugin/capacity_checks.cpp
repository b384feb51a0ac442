// Whether the device gives, counts and takes back as much memory as it says.
#include <algorithm>

#include "check_plugin/plugin_checks.hpp"

namespace snugfit::conformance {
namespace {

/// The two ways to take memory from a device.
enum class Source { kAllocations, kHandles };

/// Memory from one source, held in pieces.
class Hoard {
 public:
  Hoard(Device& device, Source source)
      : device_(device),
        handles_(source == Source::kHandles),
        unit_(handles_ ? require_pages(device) : device.info().block_alignment) {}

  std::string taker() const { return handles_ ? "create_handle()" : "allocate()"; }
  std::string giver() const { return handles_ ? "release_handle()" : "deallocate()"; }
  std::size_t bytes() const { return bytes_; }

  /// The size nearest to `bytes` that the source can be asked for, from below if there is one.
  std::size_t piece_of(std::size_t bytes) const {
    return std::max(unit_, at_most_largest(device_, bytes) / unit_ * unit_);
  }

  /// False if the device is out of memory. Any other refusal fails the check.
  bool take(std::size_t bytes) {
    const Status taken = handles_ ? take_handle(bytes) : take_allocation(bytes);
    if (taken) {
      bytes_ += bytes;
      return true;
    }
    expect(taken.error().code() == ErrorCode::kOutOfMemory,
           taker() + " must refuse " + format_bytes(bytes) + " with SNUGFIT_OUT_OF_MEMORY, but " +
               taken.error().message());
    return false;
  }

  /// Takes up to `most` bytes, in pieces that get smaller as they are refused. True if the device
  /// ran out first.
  bool fill(std::size_t most, std::size_t piece) {
    constexpr std::size_t kMostPieces = 512;  // Each may cost a file descriptor or a mapping.
    piece = piece_of(piece);
    while (most - bytes_ >= unit_ && allocations_.size() + held_handles_.size() < kMostPieces) {
      piece = std::min(piece, piece_of(most - bytes_));
      if (take(piece)) continue;
      if (piece == unit_) return true;
      piece = piece_of(piece / 2);
    }
    return false;
  }

  /// Writes to the newest piece, since a device may count memory only once it is used.
  void touch_newest(std::size_t bytes) {
    if (!handles_) return touch(*allocations_.back(), bytes);
    const Held<void*>& address = reservations_.emplace_back(reserve(device_, bytes));
    mappings_.push_back(std::move(map(device_, *address, {*held_handles_.back()})[0]));
    touch(*address, bytes);
  }

  void release() {
    release_all(mappings_);
    release_all(held_handles_);
    release_all(reservations_);
    release_all(allocations_);
    bytes_ = 0;
  }

 private:
  template <typename T>
  static void release_all(std::vector<Held<T>>& all) {
    for (Held<T>& held : all) held.release();
    all.clear();
  }

  void touch(void* address, std::size_t bytes) {
    if (device_.info().has_copies) {
      must(device_.fill(address, 1, bytes, std::nullopt), "fill");
    } else if (device_.info().host_accessible) {
      std::memset(address, 1, bytes);
    }
  }

  Status take_allocation(std::size_t bytes) {
    const Result<void*> address = device_.allocate(bytes);
    if (!address) return address.error();
    allocations_.emplace_back(*address, "deallocate",
                              [this, bytes](void* at) { return device_.deallocate(at, bytes); });
    return {};
  }

  Status take_handle(std::size_t bytes) {
    const Result<PhysicalHandle> handle = device_.create_handle(bytes);
    if (!handle) return handle.error();
    held_handles_.emplace_back(*handle, "release_handle", [this](PhysicalHandle held) {
      return device_.release_handle(held);
    });
    return {};
  }

  Device& device_;
  const bool handles_;
  const std::size_t unit_;
  std::size_t bytes_ = 0;
  std::vector<Held<void*>> allocations_;
  std::vector<Held<void*>> reservations_;
  std::vector<Held<PhysicalHandle>> held_handles_;
  std::vector<Held<void*>> mappings_;
};

void require_within_limit(bool within, const Subject& subject) {
  require(within, "it needs more than the --fill-limit of " + format_bytes(subject.fill_limit));
}

/// A driver may count in large steps, so this takes more and more until the figure moves.
template <Source source>
void free_memory_falls(const Subject& subject) {
  Device& device = subject.device;
  Hoard hoard(device, source);
  const std::size_t before = require_free_bytes(device);
  const std::size_t enough = std::min(512 * kMiB, before / 2);
  for (int pieces = 0; pieces < 64 && (pieces == 0 || hoard.bytes() < enough); ++pieces) {
    const std::size_t piece = hoard.piece_of(std::max(hoard.bytes(), kMiB));
    require_within_limit(hoard.bytes() + piece <= subject.fill_limit, subject);
    if (!hoard.take(piece)) break;
    hoard.touch_newest(piece);
    if (must(device.free_bytes(), "free_bytes") + hoard.bytes() / 2 <= before) return;
  }
  require(hoard.bytes() != 0, "the device has no memory to spare");
  expect(false, "memory_usage() does not count what is in use: it gave " + format_bytes(before) +
                    " as free, and " + format_bytes(must(device.free_bytes(), "free_bytes")) +
                    " after " + hoard.taker() + " took " + format_bytes(hoard.bytes()));
}

void released_handles_return_to_the_device(const Subject& subject) {
  Device& device = subject.device;
  Hoard hoard(device, Source::kHandles);
  require_free_bytes(device);
  const std::size_t piece = hoard.piece_of(4 * kMiB);
  require_within_limit(piece <= subject.fill_limit / 24, subject);  // Should every one leak.
  // Another process may take memory meanwhile, but hardly on every attempt.
  bool returned = false;
  for (int attempt = 0; attempt < 3 && !returned; ++attempt) {
    const std::size_t before = must(device.free_bytes(), "free_bytes");
    int rounds = 0;
    for (; rounds < 8 && hoard.take(piece); ++rounds) {
      hoard.touch_newest(piece);
      hoard.release();
    }
    require(attempt + rounds > 0, "the device has no memory to spare");
    returned = rounds == 8 && must(device.free_bytes(), "free_bytes") + 4 * piece > before;
  }
  expect(returned,
         "release_handle() leaks: free memory keeps falling although every handle is released");
}

/// This needs no memory_usage(), and meets the refusal that a program on a full device meets.
template <Source source>
void a_full_device_recovers(const Subject& subject) {
  constexpr std::size_t kPieceBytes = 64 * kMiB;
  Hoard hoard(subject.device, source);
  require_safe_to_overask(subject.device);
  require_within_limit(subject.device.info().total_bytes < subject.fill_limit, subject);
  const bool is_full = hoard.fill(subject.fill_limit, kPieceBytes);
  const std::size_t first = hoard.bytes();
  require(is_full, "the device was not full after " + format_bytes(first));
  hoard.release();
  hoard.fill(first, kPieceBytes);
  expect(hoard.bytes() >= first - first / 10,
         hoard.giver() + " leaks: the device gave " + format_bytes(first) + ", but only " +
             format_bytes(hoard.bytes()) + " once that was given back");
  hoard.release();
}

/// A refusal is a fault only if the device has the bytes, which it shows by giving them in pieces.
template <Source source>
void the_largest_can_be_had(const Subject& subject) {
  const std::size_t stated = subject.device.info().largest_allocation_bytes;
  require(stated != 0, "the plug-in states no largest allocation");
  Hoard hoard(subject.device, source);
  const std::size_t largest = hoard.piece_of(stated);
  const std::size_t size = hoard.piece_of(std::min(largest, subject.fill_limit));
  require_within_limit(size <= subject.fill_limit, subject);
  if (!hoard.take(size)) {
    hoard.fill(size, size / 2);
    require(hoard.bytes() == size, "the device has less memory than its largest allocation");
    expect(false, "largest_allocation_bytes() is " + format_bytes(stated) + ", but " +
                      hoard.taker() + " refuses " + format_bytes(size) +
                      " that it gives in smaller pieces");
  }
  hoard.release();
  require_within_limit(size == largest, subject);
}

using enum Source;

constexpr PluginCheck kCapacityChecks[] = {
    {"free memory counts allocations", free_memory_falls<kAllocations>},
    {"free memory counts handles", free_memory_falls<kHandles>},
    {"released handles return to the device", released_handles_return_to_the_device},
    {"the largest allocation can be had", the_largest_can_be_had<kAllocations>},
    {"the largest handle can be had", the_largest_can_be_had<kHandles>},
    {"a device full of allocations recovers", a_full_device_recovers<kAllocations>},
    {"a device full of handles recovers", a_full_device_recovers<kHandles>},
};

}  // namespace

std::span<const PluginCheck> capacity_checks() { return kCapacityChecks; }

}  // namespace snugfit::conformance
