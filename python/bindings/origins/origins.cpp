#include "origins.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <new>

#include "../../snugfit/hooks/shims/passes.hpp"
#include "../own_thread.hpp"
#include "../vocabulary.hpp"
#include "census.hpp"
#include "core/text.hpp"
#include "device/exit_watch.hpp"
#include "sites.hpp"

namespace snugfit::python {
namespace {

using hooks::Pass;

struct Books {
  detail::ForkSafeMutex mutex{detail::LockRank::kWrapper};
  Places places;
  Sites sites;
  std::vector<Frame> frames;
  bool has_moved_a_module = false;
};

Books& books() { return detail::process_wide<Books>(); }

std::atomic<hooks::CurrentPass> find_pass{nullptr};

Pass current_pass() noexcept {
  const hooks::CurrentPass find = find_pass;
  return find != nullptr ? find() : Pass();
}

struct Walk {
  const Site* site = nullptr;
  bool is_in_a_module = false;
  bool saw_a_new_module = false;
};

/// Needs the books' lock. A backward pass goes on from its forward line. It may have Python frames
/// of its own, which on a GPU's thread are all that there are.
Walk walk(Books& all, const PyThreadState* thread, const Pass& pass) {
  read_frames(thread, all.frames);
  const auto start_backward = [&](const Site* caller) {
    const auto* const forward = static_cast<const Site*>(pass.forward_site);
    return Walk{all.sites.inside(forward != nullptr ? forward : caller,
                                 all.places.intern(kBackwardFrame, Role::kRunsBackward))};
  };
  const auto runs_backward = [&](const Frame& frame) {
    return all.places.read(frame).role == Role::kRunsBackward;
  };
  Walk found;
  if (pass.is_backward && std::ranges::none_of(all.frames, runs_backward))
    found = start_backward(nullptr);
  for (const Frame& frame : all.frames) {
    const auto [role, place] = all.places.read(frame);
    found.site = all.sites.inside(found.site, place);
    if (role == Role::kRunsBackward && pass.is_backward) found = start_backward(found.site);
    all.has_moved_a_module |= role == Role::kMovesModule;
    if (role != Role::kCallsModule) continue;
    found.is_in_a_module = true;
    found.saw_a_new_module |= !all.places.has_name(frame.first_argument);
  }
  return found;
}

const void* current_site() noexcept try {
  const OwnThread own;
  const std::lock_guard lock(books().mutex);
  return walk(books(), own.state(), current_pass()).site;
} catch (const std::bad_alloc&) {
  return nullptr;
}

Kind kind_at_first(const Walk& found, const Pass& pass) {
  if (pass.builds_graph) return Kind::kActivations;
  if (found.is_in_a_module) return Kind::kInference;
  if (pass.is_backward) return Kind::kBackward;
  const Place* const part = found.site != nullptr ? found.site->part : nullptr;
  return part != nullptr && part->role == Role::kStepsOptimizer ? Kind::kUpdate : Kind::kOther;
}

/// Python stops for a census on the main thread, which must not read another thread's tensors.
bool is_main_threads_work(const Pass& pass) {
  static thread_local const bool is_main = detail::is_main_thread();
  return is_main || (pass.is_backward && pass.forward_was_on_main_thread);
}

/// Needs the books' lock.
unsigned reasons_for_census(Books& all, const Walk& found, const Pass& pass) {
  if (!is_main_threads_work(pass)) return 0;
  const bool has_moved = found.is_in_a_module && std::exchange(all.has_moved_a_module, false);
  return (found.saw_a_new_module ? kNewModule : 0U) |
         (has_moved || pass.is_backward ? kNewTensors : 0U);
}

hooks::CurrentSite join_passes(hooks::CurrentPass find) noexcept {
  find_pass = find;
  return &current_site;
}

/// The books' lock is never held while waiting for the GIL, so these keep that.
template <typename Change>
void change_places(const Change& change) {
  const std::lock_guard lock(books().mutex);
  change(books().places);
}

}  // namespace

Tag users_tag() noexcept {
  Tag tag = Tag::current();
  return tag != Tag() ? std::move(tag) : context_tag();
}

Tag traced_tag() noexcept try {
  Tag tag = users_tag();
  const Pass pass = current_pass();
  const OwnThread own;
  Books& all = books();
  std::unique_lock lock(all.mutex);
  const Walk found = walk(all, own.state(), pass);
  if (tag == Tag()) tag = Sites::holder_of(found.site);
  const Place* const op = pass.op.empty() ? nullptr : all.places.intern(pass.op, Role::kOperator);
  const bool knows_kinds = find_pass != nullptr;
  detail::announce_origin(
      {all.sites.inside(found.site, op), knows_kinds ? name_of(kind_at_first(found, pass)) : ""});
  const unsigned reasons = reasons_for_census(all, found, pass);
  lock.unlock();
  ask_for_census(reasons);
  return tag;
} catch (const std::bad_alloc&) {
  return {};
}

Error place_refusal(const Error& refusal, bool is_recorded) noexcept try {
  const Pass pass = current_pass();
  if (is_recorded && is_main_threads_work(pass)) ask_for_census(kRefusal);
  const OwnThread own;
  const std::lock_guard lock(books().mutex);
  const Tag line = Sites::holder_of(walk(books(), own.state(), pass).site);
  std::string text =
      line != Tag() ? "\n  Asked for at: " + detail::printable(line.name(), detail::kShownTagBytes)
                    : "";
  text += is_recorded ? "\n  For kinds, leaks and what each would save: snugfit explain TRACE"
                      : "\n  For the lines that hold the memory: snugfit run --trace run.csv ..., "
                        "then snugfit explain";
  return refusal.followed_by(text);
} catch (const std::bad_alloc&) {
  return refusal;
}

bool is_in_a_backward_pass() noexcept { return current_pass().is_backward; }

std::vector<nb::object> modules_being_called() {
  std::vector<Frame> frames;
  read_frames(PyThreadState_Get(), frames);
  std::vector<nb::object> modules;
  const std::lock_guard lock(books().mutex);
  for (const Frame& frame : frames) {
    if (books().places.read(frame).role == Role::kCallsModule)
      modules.push_back(nb::borrow(frame.first_argument));
  }
  return modules;
}

void bind_origins(nb::module_& module) {
  const hooks::JoinPasses join = &join_passes;
  module.attr("JOIN_PASSES") = reinterpret_cast<std::uintptr_t>(join);
  module.def("set_plumbing", [](const std::vector<std::string>& prefixes, std::string torch) {
    change_places([&](Places& places) { places.set_plumbing(prefixes, std::move(torch)); });
  });
  module.def("name_module", [](std::uintptr_t id, std::string_view name) {
    change_places([&](Places& places) { places.name_module(reinterpret_cast<void*>(id), name); });
  });
  module.def("forget_module", [](std::uintptr_t id) {
    change_places([&](Places& places) { places.forget_module(reinterpret_cast<void*>(id)); });
  });
  bind_census(module);
}

}  // namespace snugfit::python
