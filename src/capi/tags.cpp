#include <unordered_map>

#include "capi/handles.hpp"
#include "core/fork.hpp"

using namespace snugfit;
using namespace snugfit::detail;

namespace {

/// A C caller has only the id, so this holds the Tag for it.
struct CreatedTags {
  struct Held {
    Tag tag;
    std::uint64_t creations = 0;
  };

  ForkSafeMutex mutex{LockRank::kRegistry};
  std::unordered_map<snugfit_tag, Held> by_id;
};

}  // namespace

snugfit_status snugfit_tag_create(const char* name, snugfit_tag* tag) {
  return at_boundary([&]() -> Status {
    SNUGFIT_REQUIRE(name);
    SNUGFIT_REQUIRE(tag);
    const Tag named(name);
    CreatedTags& created = process_wide<CreatedTags>();
    const std::lock_guard lock(created.mutex);
    ++created.by_id.try_emplace(named.id(), CreatedTags::Held{named}).first->second.creations;
    *tag = named.id();
    return {};
  });
}

snugfit_status snugfit_tag_release(snugfit_tag tag) {
  return at_boundary([&]() -> Status {
    CreatedTags& created = process_wide<CreatedTags>();
    const std::lock_guard lock(created.mutex);
    const auto held = created.by_id.find(tag);
    if (held == created.by_id.end()) {
      return Error(ErrorCode::kInvalidArgument,
                   "tag " + std::to_string(tag) + " was released as often as it was created");
    }
    if (--held->second.creations == 0) created.by_id.erase(held);
    return {};
  });
}

const char* snugfit_tag_name(snugfit_tag tag) {
  const std::string_view name = Tag::from_id(tag).name();
  return name.empty() ? "" : name.data();
}
