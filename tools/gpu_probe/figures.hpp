#pragma once

#include <algorithm>
#include <chrono>
#include <concepts>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace gpu_probe {

/// One row of a table, printed as the line of JSON that make gpu-check keeps.
class Row {
 public:
  explicit Row(std::string_view table) {
    json_ << std::fixed << std::setprecision(1) << "{\"table\": " << std::quoted(table);
  }

  Row& add(std::string_view column, std::string_view text) {
    return put(column, std::quoted(text));
  }
  Row& add(std::string_view column, std::integral auto count) { return put(column, count); }
  Row& add(std::string_view column, double figure) { return put(column, figure); }

  void print() const { std::cout << json_.str() << '}' << std::endl; }

 private:
  Row& put(std::string_view column, const auto& value) {
    json_ << ", " << std::quoted(column) << ": " << value;
    return *this;
  }

  std::ostringstream json_;
};

template <typename Body>
double seconds_of(Body body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline double median(std::vector<double> samples) {
  const auto middle = samples.begin() + std::ssize(samples) / 2;
  std::nth_element(samples.begin(), middle, samples.end());
  return *middle;
}

template <typename Sample>
double median_of(int rounds, Sample sample) {
  std::vector<double> samples(rounds);
  std::generate(samples.begin(), samples.end(), sample);
  return median(std::move(samples));
}

}  // namespace gpu_probe
