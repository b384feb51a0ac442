#include "conformance/device_conformance.hpp"

#include <algorithm>

#include "conformance/checking.hpp"

namespace snugfit::conformance {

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

const char* to_string(Verdict verdict) noexcept {
  if (verdict == Verdict::kPassed) return "passed";
  return verdict == Verdict::kFailed ? "failed" : "not applicable";
}

std::span<const Check> device_checks() {
  static const std::vector<Check> checks = [] {
    std::vector<Check> all;
    for (const auto part : {memory_checks(), stream_checks()}) {
      all.insert(all.end(), part.begin(), part.end());
    }
    return all;
  }();
  return checks;
}

Outcome run_check(const Check& check, Device& device) {
  try {
    check.body(device);
    return {check.name, Verdict::kPassed, ""};
  } catch (const NotApplicable& lack) {
    return {check.name, Verdict::kNotApplicable, lack.what()};
  } catch (const std::exception& failure) {
    return {check.name, Verdict::kFailed, failure.what()};
  }
}

std::vector<Outcome> check_device(Device& device) {
  std::vector<Outcome> outcomes;
  for (const Check& check : device_checks()) outcomes.push_back(run_check(check, device));
  return outcomes;
}

std::string failures(const std::vector<Outcome>& outcomes) {
  std::string lines;
  for (const Outcome& outcome : outcomes) {
    if (outcome.verdict == Verdict::kFailed) lines += outcome.check + ": " + outcome.reason + "\n";
  }
  return lines;
}

}  // namespace snugfit::conformance
