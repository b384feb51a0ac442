#include "allocator/pool/inspect/inspect.hpp"
#include "allocator/request.hpp"

namespace snugfit::detail {

Error explain_misuse(const Allocator& pool, const Shards& shards, const Geometry& geometry,
                     const void* pointer) {
  bool is_ours = geometry.reserved.contains(to_address(pointer));
  std::optional<BlockInfo> around;
  shards.read_each([&](const Books& books) {
    books.for_each_arena([&](const Arena& arena) {
      const NodeId id = arena.node_at(to_address(pointer));
      is_ours |= id != kNoNode;
      if (is_live(books.nodes()[id])) around = describe(books, id);
    });
  });
  if (around && around->address != pointer) return interior_pointer_error(pool, pointer, *around);
  return is_ours ? double_free_error(pool, pointer) : foreign_pointer_error(pool, pointer);
}

}  // namespace snugfit::detail
