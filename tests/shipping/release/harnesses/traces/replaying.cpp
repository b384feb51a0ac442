#include <cassert>
#include <fstream>
#include <snugfit/snugfit.hpp>

int main() {
  const std::size_t bytes = 100 * snugfit::kMiB;
  std::ofstream("run-0.csv") << "op,id,bytes,stream\nalloc,0," << bytes << ",0\nfree,0,0,0\n";
  const auto pool = snugfit::open_allocator("device=host").value().top;

#include "fragment.inc"

  assert(run.completed && !run.error);
  assert(fits);
  assert(smallest >= bytes && smallest < 2 * bytes);
}
