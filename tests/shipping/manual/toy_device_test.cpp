// The device that CONTRIBUTING.md shows passes what it would have to pass once registered.
#include "conformance/whole_suite.hpp"
#include "device/backend.hpp"
#include "support/results.hpp"

namespace snugfit {
namespace detail {
extern const Backend kToyBackend;
}  // namespace detail

const bool kRegistered =
    test::register_whole_suite({"Toy", [] { return test::must(detail::kToyBackend.open({})); }});

}  // namespace snugfit
