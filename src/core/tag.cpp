#include "snugfit/tag.hpp"

#include <deque>
#include <string>
#include <unordered_map>

#include "core/current_tag.hpp"
#include "core/fork.hpp"
#include "core/status.hpp"

namespace snugfit {
namespace {

struct Names {
  detail::ForkSafeMutex mutex{detail::LockRank::kLeaf};
  std::deque<std::string> by_id;  // Tag n is at n - 1.
  std::unordered_map<std::string_view, std::uint32_t> ids;
};

// Never destroyed: static objects may allocate and report while the process exits.
Names& names() {
  static auto* const instance = new Names;
  return *instance;
}

}  // namespace

constinit thread_local std::uint32_t detail::scope_tag_id = 0;

Tag::Tag(std::string_view name) {
  if (name.empty()) return;
  Names& table = names();
  const std::lock_guard lock(table.mutex);
  if (const auto found = table.ids.find(name); found != table.ids.end()) {
    id_ = found->second;
    return;
  }
  const std::string& stored = table.by_id.emplace_back(name);
  detail::ScopeExit undo([&] { table.by_id.pop_back(); });
  id_ = static_cast<std::uint32_t>(table.by_id.size());
  table.ids.emplace(stored, id_);
  undo.dismiss();
}

Tag Tag::current() noexcept { return from_id(detail::scope_tag_id); }

std::string_view Tag::name() const noexcept {
  if (id_ == 0) return "";
  Names& table = names();
  const std::lock_guard lock(table.mutex);
  return id_ <= table.by_id.size() ? std::string_view(table.by_id[id_ - 1]) : "";
}

TagScope::TagScope(Tag tag) noexcept : outer_(Tag::current()) { detail::scope_tag_id = tag.id(); }

TagScope::~TagScope() { detail::scope_tag_id = outer_.id(); }

}  // namespace snugfit
