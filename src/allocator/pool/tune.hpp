#pragma once
#include <cstdlib>
#define tune(name, fallback)                                                               \
  ([] {                                                                                    \
    static const double v = std::getenv(name) ? std::atof(std::getenv(name)) : (fallback); \
    return v;                                                                              \
  }())
