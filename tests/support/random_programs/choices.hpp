#pragma once

#include <cstdint>
#include <random>
#include <span>

namespace snugfit::test {

/// Where a random program gets its decisions.
class Choices {
 public:
  virtual ~Choices() = default;

  /// A number from 0 to `bound` - 1. `bound` is not 0.
  virtual std::uint64_t below(std::uint64_t bound) = 0;
  /// The program ends when this turns true.
  virtual bool exhausted() const { return false; }

  bool one_in(std::uint64_t odds) { return below(odds) == odds - 1; }
};

/// The same seed gives the same decisions with every standard library.
class SeededChoices final : public Choices {
 public:
  explicit SeededChoices(std::uint64_t seed) : engine_(seed) {}
  std::uint64_t below(std::uint64_t bound) override { return engine_() % bound; }

 private:
  std::mt19937_64 engine_;
};

/// Decisions read from a fuzzer's input, as few bytes each as the bound needs.
class ByteChoices final : public Choices {
 public:
  explicit ByteChoices(std::span<const std::uint8_t> bytes) : bytes_(bytes) {}

  std::uint64_t below(std::uint64_t bound) override {
    std::uint64_t value = 0;
    for (std::uint64_t rest = bound - 1; rest != 0 && !bytes_.empty(); rest >>= 8) {
      value = value << 8 | bytes_.front();
      bytes_ = bytes_.subspan(1);
    }
    return value % bound;
  }
  bool exhausted() const override { return bytes_.empty(); }

 private:
  std::span<const std::uint8_t> bytes_;
};

}  // namespace snugfit::test
