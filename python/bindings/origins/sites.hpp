#pragma once

#include <cstddef>
#include <functional>
#include <unordered_map>
#include <utility>

#include "places.hpp"
#include "snugfit/tag.hpp"
#include "trace/record/annotations.hpp"

namespace snugfit::python {

/// An interned stack, with what it takes to name its holder.
struct Site : detail::CallSite {
  const Place* line = nullptr;  ///< The user's innermost, or failing that a library's.
  const Place* part = nullptr;  ///< The innermost module, or the optimizer's step.
  bool is_backward = false;
  mutable Tag holder{};
};

/// A tree of all the stacks so far, in which null is the empty one. It needs a lock.
class Sites {
 public:
  /// Once there are too many, new stacks are cut short.
  const Site* inside(const Site* caller, const Place* place);
  /// As "model.py:12 in forward (Net.fc1, backward)". None if no Python line led there.
  static Tag holder_of(const Site* site);

 private:
  using Key = std::pair<const Site*, const Place*>;
  struct Hash {
    std::size_t operator()(const Key& key) const noexcept {
      const std::hash<const void*> hash;
      return hash(key.first) * 31 + hash(key.second);
    }
  };

  std::unordered_map<Key, Site, Hash> sites_;
};

}  // namespace snugfit::python
