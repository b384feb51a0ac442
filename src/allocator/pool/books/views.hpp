#pragma once

#include <list>
#include <map>

#include "allocator/pool/books/nodes.hpp"
#include "allocator/pool/policy/geometry.hpp"

namespace snugfit::detail {

/// The addresses of one view, and what has used them.
struct View {
  Range slot;
  std::size_t pins = 0;  ///< Its live blocks, and each graph's hold on a freed one.
  Waits last_use{};
};

/// One shard's views. It knows when one may be unmapped, but not what is mapped in it.
class Views {
 public:
  explicit Views(Litter& litter) noexcept : litter_(litter) {}

  void open(Range slot);
  /// It must be idle.
  void close(Address view);
  Range slot_at(Address address) const noexcept { return at(address)->slot; }
  /// Those with no pin, the least recently used first.
  const std::list<View>& idle() const noexcept { return idle_; }
  /// Lets the other idle views go first.
  void pass_over(Address view) noexcept { idle_.splice(idle_.end(), idle_, at(view)); }
  /// Lets go of the streams whose work in an idle view has finished.
  void forget_finished_work();

  // Each takes an address in the view.
  void pin(Address address) noexcept;
  void unpin(Address address) noexcept;
  void add_use(Address address, const Waits& waits);

 private:
  using List = std::list<View>;

  List::iterator at(Address address) const noexcept {
    return std::prev(by_address_.upper_bound(address))->second;
  }
  void forget_finished_work(View& view);

  Litter& litter_;
  List pinned_;
  List idle_;
  std::map<Address, List::iterator> by_address_;
};

}  // namespace snugfit::detail
