#include "left_alone.hpp"

#include <fcntl.h>
#include <nanobind/stl/string_view.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>
#include <string>

#include "core/descriptor.hpp"
#include "core/status.hpp"

namespace snugfit::python {
namespace {

constexpr const char* kLeftAloneVariable = "SNUGFIT_LEFT_ALONE_LOG";

struct LeftAlone {
  std::string log;
  detail::ForkSafeMutex mutex{detail::LockRank::kLeaf};
  std::set<std::string> said;
};

}  // namespace

void note_left_alone(std::string_view what, std::string_view why) noexcept {
  (void)detail::catching([&]() -> Status {
    const std::string text = std::string(what) + " is not on snugfit: " + std::string(why);
    auto& notes = detail::process_wide<LeftAlone>();
    std::unique_lock lock(notes.mutex);
    if (!notes.said.insert(text).second) return {};
    // Under the lock, since a thread that finds it said may go on to end the process. Further lines
    // are details, such as a compiler's.
    if (Result<detail::Descriptor> log = detail::Descriptor::open(notes.log, O_WRONLY | O_APPEND))
      (void)log->write(text.substr(0, text.find('\n')) + "\n");
    lock.unlock();
    std::fprintf(stderr, "snugfit: %s\n", text.c_str());
    return {};
  });
}

void bind_left_alone(nb::module_& module) {
  if (const char* const log = std::getenv(kLeftAloneVariable))
    detail::process_wide<LeftAlone>().log = log;
  module.attr("LEFT_ALONE_VARIABLE") = kLeftAloneVariable;
  module.def("note_left_alone", [](std::string_view what, const nb::bytes& why) {
    note_left_alone(what, view_of(why));
  });
}

}  // namespace snugfit::python
