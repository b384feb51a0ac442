#include "snugfit/tag.hpp"

#include <string>
#include <unordered_map>

#include "core/current_tag.hpp"
#include "core/fork.hpp"
#include "core/status.hpp"

namespace snugfit {
namespace {

struct Name {
  std::string text;
  std::size_t holders = 0;  // Not counted for a permanent one.
};

struct Names {
  /// Ids only rise until they wrap, so that a stale one seldom names another tag.
  std::uint32_t next_id() {
    do {
      if (++last_id == 0) last_id = detail::kLastPermanentTag + 1;
    } while (by_id.contains(last_id));
    return last_id;
  }

  detail::ForkSafeMutex mutex{detail::LockRank::kLeaf};
  std::unordered_map<std::uint32_t, Name> by_id;
  std::unordered_map<std::string_view, std::uint32_t> ids;
  std::uint32_t last_id = 0;
};

Names& names() { return detail::process_wide<Names>(); }

}  // namespace

constinit thread_local std::uint32_t detail::scope_tag_id = 0;

void detail::retain_counted_tag(std::uint32_t id) noexcept {
  Names& table = names();
  const std::lock_guard lock(table.mutex);
  ++table.by_id.find(id)->second.holders;
}

void detail::release_counted_tag(std::uint32_t id) noexcept {
  Names& table = names();
  const std::lock_guard lock(table.mutex);
  const auto name = table.by_id.find(id);
  if (--name->second.holders > 0) return;
  table.ids.erase(name->second.text);
  table.by_id.erase(name);
}

std::uint32_t Tag::retain_if_known(std::uint32_t id) noexcept {
  Names& table = names();
  const std::lock_guard lock(table.mutex);
  const auto name = table.by_id.find(id);
  if (name == table.by_id.end()) return 0;
  ++name->second.holders;
  return id;
}

Tag::Tag(std::string_view name) {
  if (name.empty()) return;
  Names& table = names();
  const std::lock_guard lock(table.mutex);
  if (const auto found = table.ids.find(name); found != table.ids.end()) {
    id_ = found->second;
    ++table.by_id.at(id_).holders;
    return;
  }
  const auto stored = table.by_id.emplace(table.next_id(), Name{std::string(name), 1}).first;
  detail::ScopeExit undo([&] { table.by_id.erase(stored); });
  table.ids.emplace(stored->second.text, stored->first);
  undo.dismiss();
  id_ = stored->first;
}

Tag Tag::current() noexcept { return from_id(detail::scope_tag_id); }

std::string_view Tag::name() const noexcept {
  if (id_ == 0) return "";
  Names& table = names();
  const std::lock_guard lock(table.mutex);
  const auto name = table.by_id.find(id_);
  return name != table.by_id.end() ? std::string_view(name->second.text) : "";
}

TagScope::TagScope(Tag tag) noexcept : tag_(std::move(tag)), outer_(Tag::current()) {
  detail::scope_tag_id = tag_.id();
}

TagScope::~TagScope() { detail::scope_tag_id = outer_.id(); }

}  // namespace snugfit
