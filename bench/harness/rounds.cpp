#include "harness/rounds.hpp"

#include <cstdio>

namespace snugfit::bench {

void serve_rounds(const std::function<void()>& round) {
  for (int character = 0; (character = std::getchar()) != EOF;) {
    if (character == '\n') round();
  }
}

}  // namespace snugfit::bench
