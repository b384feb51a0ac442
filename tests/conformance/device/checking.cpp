#include "conformance/device/checking.hpp"

#include <algorithm>

namespace snugfit::conformance {
namespace {

void require_in_one_piece(const Device& device, std::size_t bytes) {
  require(at_most_largest(device, bytes) == bytes, "the device's largest allocation is too small");
}

}  // namespace

Outcome outcome_of(const char* name, const std::function<void()>& body) {
  try {
    body();
    return {name, Verdict::kPassed, ""};
  } catch (const NotApplicable& lack) {
    return {name, Verdict::kNotApplicable, lack.what()};
  } catch (const std::exception& failure) {
    return {name, Verdict::kFailed, failure.what()};
  }
}

std::size_t require_pages(const Device& device) {
  require(device.info().page_bytes != 0, "the device does not map pages");
  return device.info().page_bytes;
}

void require_safe_to_overask(const Device& device) {
  const MemoryType type = device.info().memory_type;
  require(type != MemoryType::kPinnedHost && type != MemoryType::kUnified,
          "asking for too much pinned or unified memory is not safe");
}

std::size_t require_free_bytes(Device& device) {
  const Result<std::size_t> reported = device.free_bytes();
  require(reported || reported.error().code() != ErrorCode::kUnsupported,
          "the device does not report its free memory");
  return must(reported, "free_bytes");
}

std::size_t at_most_largest(const Device& device, std::size_t bytes) {
  const std::size_t largest = device.info().largest_allocation_bytes;
  return largest != 0 ? std::min(bytes, largest) : bytes;
}

Held<void*> allocate(Device& device, std::size_t bytes) {
  require_in_one_piece(device, bytes);
  return {must(device.allocate(bytes), "allocating " + format_bytes(bytes)), "deallocate",
          [&device, bytes](void* address) { return device.deallocate(address, bytes); }};
}

Held<void*> reserve(Device& device, std::size_t bytes) {
  return {must(device.reserve(bytes), "reserve"), "unreserve",
          [&device, bytes](void* address) { return device.unreserve(address, bytes); }};
}

Held<PhysicalHandle> create_handle(Device& device, std::size_t bytes) {
  require_in_one_piece(device, bytes);
  Held<PhysicalHandle> handle(
      must(device.create_handle(bytes), "create_handle"), "release_handle",
      [&device](PhysicalHandle held) { return device.release_handle(held); });
  expect((*handle).bytes == bytes, "a handle does not have the size that was asked for");
  return handle;
}

std::vector<Held<void*>> map(Device& device, void* address,
                             const std::vector<PhysicalHandle>& handles) {
  must(device.map(address, handles), "map");
  std::vector<Held<void*>> mappings;
  for (const PhysicalHandle handle : handles) {
    mappings.emplace_back(address, "unmap",
                          [&device, handle](void* at) { return device.unmap(at, handle); });
    address = offset(address, handle.bytes);
  }
  return mappings;
}

void require_streams(const Device& device) {
  require(device.info().has_streams, "the device has no streams");
}

Held<NativeStream> create_stream(Device& device) {
  return {must(device.create_stream(), "create_stream"), "destroy_stream",
          [&device](NativeStream stream) {
            const Status synchronized = device.synchronize_stream(stream);
            const Status destroyed = device.destroy_stream(stream);
            return synchronized ? destroyed : synchronized;
          }};
}

Held<NativeEvent> record_event(Device& device, NativeStream stream) {
  return {must(device.record_event(stream), "record_event"), "release_event",
          [&device](NativeEvent event) {
            device.release_event(event);
            return Status();
          }};
}

Bytes pattern(std::size_t size, unsigned seed) {
  constexpr std::size_t kPeriod = 251;
  Bytes bytes(size);
  std::uint8_t* const data = bytes.data();
  for (std::size_t index = 0; index < std::min(size, kPeriod); ++index) {
    data[index] = static_cast<std::uint8_t>(index * 7 + seed);
  }
  for (std::size_t done = kPeriod; done < size; done *= 2) {
    std::copy_n(data, std::min(done, size - done), data + done);
  }
  return bytes;
}

void write(Device& device, void* address, const Bytes& bytes) {
  must(device.copy(address, bytes.data(), bytes.size(), CopyKind::kHostToDevice, std::nullopt),
       "copying to the device");
}

Bytes read(Device& device, const void* address, std::size_t size) {
  Bytes bytes(size);
  must(device.copy(bytes.data(), address, size, CopyKind::kDeviceToHost, std::nullopt),
       "copying from the device");
  return bytes;
}

void expect_contents(Device& device, const void* address, const Bytes& wanted, const char* when) {
  const Bytes found = read(device, address, wanted.size());
  if (found == wanted) return;
  const auto [got, expected] = std::mismatch(found.begin(), found.end(), wanted.begin());
  expect(false, std::string(when) + ", byte " + std::to_string(got - found.begin()) + " is " +
                    std::to_string(*got) + " and not " + std::to_string(*expected));
}

}  // namespace snugfit::conformance
