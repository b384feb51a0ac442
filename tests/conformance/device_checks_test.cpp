#include <algorithm>

#include "conformance/device/device_conformance.hpp"
#include "support/devices.hpp"
#include "support/forwarding_device.hpp"

namespace snugfit::test {
namespace {

using conformance::check_device;
using conformance::failures;
using conformance::Verdict;

std::size_t count(const std::vector<conformance::Outcome>& outcomes, Verdict verdict) {
  return std::count_if(outcomes.begin(), outcomes.end(),
                       [&](const auto& outcome) { return outcome.verdict == verdict; });
}

TEST(Conformance, TheHostPassesEveryCheckButThoseForMissingAbilitiesAndSecondAddresses) {
  const auto device = must(HostDevice::create());
  const auto outcomes = check_device(*device);
  EXPECT_EQ(failures(outcomes), "");
  EXPECT_EQ(count(outcomes, Verdict::kNotApplicable), 3U);
  EXPECT_EQ(must(device->free_bytes()), device->info().total_bytes);
}

TEST(Conformance, TheHostPassesWithOtherOptions) {
  for (const bool map_pages : {true, false}) {
    const auto device = must(HostDevice::create(
        {.page_bytes = 64 * kKiB, .map_pages = map_pages, .capacity_bytes = 16 * kMiB}));
    EXPECT_EQ(failures(check_device(*device)), "");
  }
}

TEST(Conformance, TheSimulatedDevicePassesAndSeesNoMisuseOrLeak) {
  for (const SimulatedDeviceOptions& options :
       {SimulatedDeviceOptions{}, {.map_pages = false}, {.page_bytes = 768 * kKiB, .ordinal = 3}}) {
    const auto device = must(SimulatedDevice::create(options));
    EXPECT_EQ(failures(check_device(*device)), "");
    EXPECT_EQ(device->violations(), kNoViolations);
    const SimulatedUsage left = device->usage();
    EXPECT_EQ(left.physical_bytes + left.reserved_bytes + left.streams + left.events, 0U);
  }
}

enum class Flaw {
  kNoName,
  kHidesItsPages,
  kOverstatesAlignment,
  kWrongErrorWhenFull,
  kLeaks,
  kShortCopies,
  kLongFills,
  kMisalignsReservations,
  kUnmapKeepsMapping,
  kUnmapWipesNeighbour,
  kClaimsToMapTwice,
  kNeverIdle,
  kDropsQueuedCopies,
  kQueuedFillsNeverRun,
};

/// A host device with one flaw. It uses no threads, so that the flaw always shows.
class FlawedDevice : public ForwardingDevice {
 public:
  FlawedDevice(const std::shared_ptr<Device>& host, Flaw flaw)
      : ForwardingDevice(host, described(host->info(), flaw)), flaw_(flaw) {}

  Result<void*> reserve(std::size_t bytes) override {
    const Result<void*> start = inner_->reserve(bytes);
    return start ? advanced(*start, skew()) : start;
  }
  Status unreserve(void* at, std::size_t bytes) override {
    return inner_->unreserve(static_cast<std::byte*>(at) - skew(), bytes);
  }
  Result<PhysicalHandle> create_handle(std::size_t bytes) override {
    return with_wrong_error(inner_->create_handle(bytes));
  }
  Status copy(void* to, const void* from, std::size_t bytes, CopyKind kind,
              std::optional<NativeStream> stream) override {
    if (stream && flaw_ == Flaw::kDropsQueuedCopies) return {};
    return inner_->copy(to, from, bytes - (flaw_ == Flaw::kShortCopies), kind, std::nullopt);
  }
  Status fill(void* to, std::uint8_t value, std::size_t bytes,
              std::optional<NativeStream> stream) override {
    if (stream && flaw_ == Flaw::kQueuedFillsNeverRun) return {};
    return inner_->fill(to, value, bytes + (flaw_ == Flaw::kLongFills), std::nullopt);
  }
  Result<bool> stream_idle(NativeStream) override { return flaw_ != Flaw::kNeverIdle; }

 private:
  static DeviceInfo described(DeviceInfo info, Flaw flaw) {
    if (flaw == Flaw::kNoName) info.name.clear();
    if (flaw == Flaw::kHidesItsPages) info.page_bytes = 0;
    if (flaw == Flaw::kOverstatesAlignment) info.plain_alignment = kGiB;
    if (flaw == Flaw::kClaimsToMapTwice) info.maps_handles_twice = true;
    return info;
  }

  std::size_t skew() const {
    return flaw_ == Flaw::kMisalignsReservations ? info().page_bytes / 2 : 0;
  }

  template <typename T>
  Result<T> with_wrong_error(Result<T> result) const {
    if (result || flaw_ != Flaw::kWrongErrorWhenFull) return result;
    return Error(ErrorCode::kDeviceError, "full");
  }

  Result<void*> do_allocate(std::size_t bytes) override {
    return with_wrong_error(inner_->allocate(bytes));
  }
  Status do_deallocate(void* at, std::size_t bytes) override {
    return flaw_ == Flaw::kLeaks ? Status() : inner_->deallocate(at, bytes);
  }
  Status do_unmap(void* at, PhysicalHandle handle) override {
    if (flaw_ == Flaw::kUnmapWipesNeighbour && handle.bytes > info().page_bytes) {
      must(inner_->fill(advanced(at, handle.bytes), 0, 8, std::nullopt));
    }
    return flaw_ == Flaw::kUnmapKeepsMapping ? Status() : inner_->unmap(at, handle);
  }

  const Flaw flaw_;
};

TEST(Conformance, MappingTwiceNeedsPages) {
  ForwardingDevice device(must(SimulatedDevice::create({.map_pages = false})),
                          {.name = "plain", .backend = "plain", .maps_handles_twice = true});
  EXPECT_EQ(conformance::run_check(conformance::device_checks()[0], device).reason,
            "it maps handles twice, but no pages");
}

TEST(Conformance, StatedSizesMustAgree) {
  const std::pair<const char*, void (*)(DeviceInfo&)> faults[] = {
      {"no power of two", [](DeviceInfo& info) { info.block_alignment = 768; }},
      {"less aligned", [](DeviceInfo& info) { info.block_alignment = 2 * info.plain_alignment; }},
      {"below a page", [](DeviceInfo& info) { info.largest_allocation_bytes = 4096; }}};
  const auto inner = must(SimulatedDevice::create());
  for (const auto& [symptom, plant] : faults) {
    DeviceInfo info = inner->info();
    plant(info);
    ForwardingDevice device(inner, info);
    const std::string found =
        conformance::run_check(conformance::device_checks()[0], device).reason;
    EXPECT_NE(found.find(symptom), found.npos) << found;
  }
}

TEST(Conformance, EachFlawFailsTheCheckMeantForIt) {
  const std::pair<Flaw, std::string_view> cases[] = {
      {Flaw::kNoName, "describes itself"},
      {Flaw::kHidesItsPages, "missing abilities are unsupported"},
      {Flaw::kOverstatesAlignment, "allocations are aligned and disjoint"},
      {Flaw::kWrongErrorWhenFull, "too large an allocation is out of memory"},
      {Flaw::kWrongErrorWhenFull, "too large a handle is out of memory"},
      {Flaw::kLeaks, "freed memory returns to the device"},
      {Flaw::kShortCopies, "allocations keep their contents"},
      {Flaw::kShortCopies, "the host can use the addresses"},
      {Flaw::kShortCopies, "threads can share the device"},
      {Flaw::kLongFills, "copies and fills touch only their bytes"},
      {Flaw::kMisalignsReservations, "reservations are aligned and disjoint"},
      {Flaw::kUnmapWipesNeighbour, "adjacent mappings are one range"},
      {Flaw::kUnmapKeepsMapping, "handles and addresses can be paired anew"},
      {Flaw::kClaimsToMapTwice, "a handle's addresses show the same bytes"},
      {Flaw::kClaimsToMapTwice, "contents outlive either address of a handle"},
      {Flaw::kNeverIdle, "a synchronized stream is idle"},
      {Flaw::kDropsQueuedCopies, "a stream runs its work in order"},
      {Flaw::kDropsQueuedCopies, "streams copy to and from the host"},
      {Flaw::kQueuedFillsNeverRun, "an idle stream has finished its work"},
      {Flaw::kQueuedFillsNeverRun, "a done event follows the work before it"},
      {Flaw::kQueuedFillsNeverRun, "the host can wait for an event"},
      {Flaw::kQueuedFillsNeverRun, "a stream can wait for an event that is then released"},
      {Flaw::kQueuedFillsNeverRun, "work and events outlive their stream"},
  };
  for (const conformance::Check& check : conformance::device_checks()) {
    const auto found = std::find_if(std::begin(cases), std::end(cases),
                                    [&](const auto& entry) { return entry.second == check.name; });
    ASSERT_NE(found, std::end(cases)) << "no flaw tests the check: " << check.name;
    FlawedDevice device(must(HostDevice::create({.page_bytes = 64 * kKiB})), found->first);
    const conformance::Outcome outcome = conformance::run_check(check, device);
    EXPECT_EQ(outcome.verdict, Verdict::kFailed) << check.name;
    EXPECT_EQ(failures({outcome}), check.name + (": " + outcome.reason) + "\n");
  }
}

}  // namespace
}  // namespace snugfit::test
