#include <cassert>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <snugfit/snugfit.hpp>
#include <string>

int main() {
  setenv("RANK", "3", 1);
  const auto pool = snugfit::open_allocator("device=host").value().top;

#include "fragment.inc"

  assert(recorder->deallocate(block));
  assert(recorder->close());
  std::ifstream file("run-3.csv");
  const std::string rows(std::istreambuf_iterator<char>(file), {});
  assert(rows.find(",4096,") != std::string::npos);
  assert(rows.find("weights") != std::string::npos);
}
