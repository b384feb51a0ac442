#include "allocator/automatic_limit.hpp"

#include <algorithm>
#include <vector>

#include "allocator/request.hpp"
#include "core/address.hpp"
#include "core/status.hpp"

namespace snugfit::detail {
namespace {

// Each step of a loan costs a failed search, and may take that much more than the request needs.
constexpr std::size_t kSmallestStepsInReserve = 32;
constexpr std::size_t kStepsInLoan = 4;

bool has_reserve(Device& device) {
  const DeviceInfo& info = device.info();
  return info.memory_type == MemoryType::kDevice && (info.total_bytes != 0 || device.free_bytes());
}

}  // namespace

std::shared_ptr<Budget> AutomaticLimit::budget_of(const std::shared_ptr<Device>& device) {
  struct Entry {
    std::weak_ptr<Device> device;
    std::weak_ptr<Budget> budget;
  };
  struct Budgets {
    ForkSafeMutex mutex{LockRank::kAllocator};
    std::vector<Entry> entries;
  };
  auto& [mutex, entries] = process_wide<Budgets>();
  const std::lock_guard lock(mutex);
  std::erase_if(entries, [](const Entry& entry) { return entry.budget.expired(); });
  std::shared_ptr<Budget> budget;
  for (const Entry& entry : entries) {
    if (!entry.device.owner_before(device) && !device.owner_before(entry.device))
      budget = entry.budget.lock();
  }
  if (!budget) {
    if (has_reserve(*device)) {
      const auto limit = std::make_shared<AutomaticLimit>(device);
      budget = {limit, &limit->budget_};
    } else {
      budget = std::make_shared<Budget>(cap_to_device_size(*device, kMaxRequestBytes));
    }
    entries.push_back({device, budget});
  }
  detail::follow_device(*budget);
  return budget;
}

AutomaticLimit::AutomaticLimit(const std::shared_ptr<Device>& device)
    : device_(device),
      reserve_bytes_(std::max(512 * kMiB, device->info().total_bytes / 50)),
      budget_(cap_to_device_size(*device, kMaxRequestBytes)),
      // The threads that were borrowing do not come along into a child.
      fork_hooks_(LockRank::kLeaf, this, nullptr, nullptr,
                  [](void* limit) { static_cast<AutomaticLimit*>(limit)->borrowers_ = 0; }) {
  budget_.automatic_ = this;
}

bool AutomaticLimit::follow_device() noexcept {
  const std::shared_ptr<Device> device = device_.lock();
  if (!device) return false;
  const Result<std::size_t> free = catching([&] { return device->free_bytes(); });
  const std::lock_guard lock(mutex_);
  const bool is_first_look = budget_.share_ == SIZE_MAX;
  if (!free && !is_first_look) return false;
  const std::size_t before = budget_.limit_bytes();
  const std::size_t used = budget_.used_bytes();
  const std::size_t reach =
      std::min(free ? used + *free : SIZE_MAX, cap_to_device_size(*device, kMaxRequestBytes));
  // Never more than half, or a small or crowded device would be left with no pool at all.
  const std::size_t fair = reach - std::min(reserve_bytes_, reach / 2);
  reach_bytes_ = reach;
  end_unused_loans();
  if (lent_bytes_ == 0) {
    // What the other libraries have taken of the reserve was theirs to take, and is not owed.
    line_ = std::max(fair, used);
  } else if (fair > line_) {
    lent_bytes_ = minus(lent_bytes_, fair - line_);
    line_ = fair;
  }
  budget_.share_ = line_ + lent_bytes_;
  return budget_.limit_bytes() > before;
}

std::size_t AutomaticLimit::owed_bytes() const noexcept {
  const std::lock_guard lock(mutex_);
  return std::min(lent_bytes_, minus(budget_.used_bytes(), line_));
}

std::size_t AutomaticLimit::smallest_step() const noexcept {
  return reserve_bytes_ / kSmallestStepsInReserve;
}

/// One step is left over, or a job that creeps into the reserve would fail for each page.
void AutomaticLimit::end_unused_loans() noexcept {
  if (borrowers_ > 0) return;
  const std::size_t owed = minus(budget_.used_bytes(), line_);
  lent_bytes_ = owed == 0 ? 0 : std::min(lent_bytes_, owed + smallest_step());
  budget_.share_ = line_ + lent_bytes_;
}

AutomaticLimit::Loan::Loan(AutomaticLimit& limit, std::size_t fewest_bytes) noexcept
    : limit_(limit), fewest_bytes_(fewest_bytes) {
  const std::lock_guard lock(limit_.mutex_);
  ++limit_.borrowers_;
}

AutomaticLimit::Loan::~Loan() {
  const std::lock_guard lock(limit_.mutex_);
  --limit_.borrowers_;
  limit_.end_unused_loans();
}

bool AutomaticLimit::Loan::extend() noexcept {
  Budget& budget = limit_.budget_;
  std::unique_lock lock(limit_.mutex_);
  std::size_t step = std::max(limit_.smallest_step(), bytes_ / kStepsInLoan);
  std::size_t top = std::min(budget.ceiling_bytes(), limit_.reach_bytes_);
  if (has_met_the_top_ && top < budget.ceiling_bytes()) {
    // Were it given any less, it would only have kept that from other threads for a moment.
    step = std::max(step, minus(fewest_bytes_, budget.available_bytes()));
    top = std::min(budget.ceiling_bytes(), budget.share_ + step);
    if (minus(top, budget.used_bytes()) < fewest_bytes_) return false;
    lock.unlock();
    if (!limit_.driver_would_give(minus(top, budget.used_bytes()))) return false;
    lock.lock();
    has_met_the_top_ = top <= budget.share_;
  }
  const std::size_t room = minus(top, budget.share_);
  step = std::min(step, room);
  bytes_ += step;
  limit_.lent_bytes_ += step;
  budget.share_ += step;
  // Another thread's loan may have raised the limit, and this request not have tried since.
  return !std::exchange(has_met_the_top_, step == room);
}

/// Some drivers give more than they report. One handle comes whole or not at all, as plain memory
/// does, whereas a pool that grew until it was refused would leave the device with nothing.
bool AutomaticLimit::driver_would_give(std::size_t bytes) const noexcept {
  const std::shared_ptr<Device> device = device_.lock();
  if (!device || bytes == 0) return false;
  const std::size_t page = device->info().page_bytes;
  return page == 0 || catching([&]() -> Status {
           const Result<PhysicalHandle> handle = device->create_handle(round_up(bytes, page));
           return handle ? device->release_handle(*handle) : handle.error();
         });
}

}  // namespace snugfit::detail
