#include "allocator/pool/books/views.hpp"

namespace snugfit::detail {

void Views::open(Range slot) {
  List added{{slot}};
  by_address_.emplace(slot.begin, added.begin());
  idle_.splice(idle_.end(), added);
}

void Views::close(Address view) {
  litter_.deferrals.emplace_back().waits.swap(at(view)->last_use);
  idle_.erase(by_address_.extract(view).mapped());
}

void Views::pin(Address address) noexcept {
  const List::iterator view = at(address);
  if (view->pins++ == 0) pinned_.splice(pinned_.end(), idle_, view);
}

void Views::unpin(Address address) noexcept {
  const List::iterator view = at(address);
  if (--view->pins == 0) idle_.splice(idle_.end(), pinned_, view);
}

void Views::add_use(Address address, const Waits& waits) {
  View& view = *at(address);
  const std::size_t known = view.last_use.size();
  for (const PendingWork& work : waits) add_wait(view.last_use, *work.timeline, work.stamp);
  if (view.last_use.size() > known) forget_finished_work(view);
}

void Views::forget_finished_work(View& view) {
  litter_.deferrals.push_back({.waits = view.last_use});
  std::erase_if(view.last_use, [](const PendingWork& work) { return work.finished(); });
}

void Views::forget_finished_work() {
  for (View& view : idle_) forget_finished_work(view);
}

}  // namespace snugfit::detail
