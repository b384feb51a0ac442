#include "sites.hpp"

#include <string>

#include "../vocabulary.hpp"

namespace snugfit::python {
namespace {

constexpr std::size_t kMostSites = 500'000;

bool has_role(const Place* place, Role role) { return place != nullptr && place->role == role; }

Site extend(const Site* caller, const Place& place) {
  Site site{{caller, place.text}};
  if (caller != nullptr) site = {site, caller->line, caller->part, caller->is_backward};
  if (place.role == Role::kUser) {
    site.line = &place;
    if (has_role(site.part, Role::kStepsOptimizer)) site.part = nullptr;  // It is the closure.
  }
  if (place.role == Role::kLibrary && !has_role(site.line, Role::kUser)) site.line = &place;
  if (place.role == Role::kCallsModule || place.role == Role::kStepsOptimizer) site.part = &place;
  site.is_backward |= place.role == Role::kRunsBackward;
  return site;
}

}  // namespace

const Site* Sites::inside(const Site* caller, const Place* place) {
  if (place == nullptr) return caller;
  if (const auto found = sites_.find({caller, place}); found != sites_.end()) return &found->second;
  if (sites_.size() == kMostSites) return caller;
  return &sites_.emplace(Key{caller, place}, extend(caller, *place)).first->second;
}

Tag Sites::holder_of(const Site* site) {
  if (site == nullptr || site->line == nullptr) return {};
  if (site->holder != Tag()) return site->holder;
  std::string remark = site->part != nullptr ? site->part->text : "";
  if (site->is_backward) remark.append(remark.empty() ? "" : ", ").append(kBackwardFrame);
  return site->holder = Tag(site->line->text + (remark.empty() ? "" : " (" + remark + ")"));
}

}  // namespace snugfit::python
