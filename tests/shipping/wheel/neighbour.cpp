// Another library of the process, built by the machine's own compiler.

#include <exception>
#include <iostream>
#include <locale>
#include <snugfit/snugfit.hpp>

namespace {

struct DecimalComma : std::numpunct<char> {
  char do_decimal_point() const override { return ','; }
};

}  // namespace

extern "C" void use_decimal_commas() {
  std::locale::global(std::locale(std::locale(), new DecimalComma));
  std::cout.imbue(std::locale());
}

extern "C" void catch_a_refusal() {
  const snugfit::AllocatorStack stack = snugfit::open_allocator("limit=4.5MiB").value();
  snugfit::MemoryResource memory = snugfit::MemoryResource::create(stack.top).value();
  try {
    (void)memory.allocate(8 * snugfit::kMiB);
  } catch (const std::bad_alloc&) {
    std::cout << "caught; ";
  }
  std::cout << std::uncaught_exceptions() << " in flight; " << 1.5 << std::endl;
}
