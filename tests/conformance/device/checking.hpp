#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "conformance/device/device_conformance.hpp"

// What the checks are written with. A check fails, or bows out, by throwing.
namespace snugfit::conformance {

std::span<const Check> memory_checks();
std::span<const Check> stream_checks();

struct NotApplicable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

Outcome outcome_of(const char* name, const std::function<void()>& body);

inline void require(bool ability, const std::string& lack) {
  if (!ability) throw NotApplicable(lack);
}
inline void require_copies(const Device& device) {
  require(device.info().has_copies, "the device does not copy");
}
void require_streams(const Device& device);
/// Gives the page size.
std::size_t require_pages(const Device& device);
std::size_t require_free_bytes(Device& device);
/// A driver may try to give what is asked of pinned or unified memory, and hang the GPU or starve
/// the machine.
void require_safe_to_overask(const Device& device);

inline void expect(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

template <typename T>
T must(Result<T> result, const std::string& call) {
  if (!result) throw std::runtime_error(call + " failed: " + result.error().message());
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

template <typename T>
void expect_error(const Result<T>& result, ErrorCode code, const std::string& call) {
  expect(!result && result.error().code() == code,
         call + " should give " + to_string(code) + ", but " +
             (result ? "succeeded" : std::string("gave ") + to_string(result.error().code())));
}

/// Something taken from the device, given back however the check ends.
template <typename T>
class Held {
 public:
  Held(T value, const char* call, std::function<Status(T)> give_back)
      : value_(value), call_(call), give_back_(std::move(give_back)) {}
  Held(Held&& other) noexcept : value_(other.value_), call_(other.call_) {
    give_back_.swap(other.give_back_);
  }
  ~Held() {
    if (give_back_) (void)give_back_(value_);
  }

  T operator*() const noexcept { return value_; }
  /// Gives it back now, and fails the check if the device objects.
  void release() { must(std::exchange(give_back_, nullptr)(value_), call_); }

 private:
  T value_;
  const char* call_;
  std::function<Status(T)> give_back_;
};

/// `bytes`, or the device's largest allocation if that is less.
std::size_t at_most_largest(const Device& device, std::size_t bytes);

// These two bow out if the device states that it cannot give so much at once.
Held<void*> allocate(Device& device, std::size_t bytes);
Held<PhysicalHandle> create_handle(Device& device, std::size_t bytes);

Held<void*> reserve(Device& device, std::size_t bytes);
/// The result's mappings are in the order of `handles`.
std::vector<Held<void*>> map(Device& device, void* address,
                             const std::vector<PhysicalHandle>& handles);
/// Waits for its work when it goes, so declare it after the memory that the work uses.
Held<NativeStream> create_stream(Device& device);
Held<NativeEvent> record_event(Device& device, NativeStream stream);

inline std::uintptr_t number(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address);
}
inline void* offset(const void* address, std::size_t bytes) {
  return reinterpret_cast<void*>(number(address) + bytes);
}

using Bytes = std::vector<std::uint8_t>;

/// Bytes that differ with the seed and repeat only every 251, so that a shifted copy shows.
Bytes pattern(std::size_t size, unsigned seed);
void write(Device& device, void* address, const Bytes& bytes);
Bytes read(Device& device, const void* address, std::size_t size);
void expect_contents(Device& device, const void* address, const Bytes& wanted, const char* when);

}  // namespace snugfit::conformance
