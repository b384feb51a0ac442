#include "config/suggest.hpp"

#include <algorithm>
#include <numeric>

namespace snugfit::detail {
namespace {

constexpr std::size_t kLongestWord = 64;

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t index = 1; index < row.size(); ++index) {
      const std::size_t replaced = diagonal + (letter == to[index - 1] ? 0 : 1);
      diagonal = row[index];
      row[index] = std::min({replaced, row[index] + 1, row[index - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string suggest(std::string_view word, const std::vector<std::string_view>& known) {
  word = word.substr(0, kLongestWord);
  std::string_view nearest;
  std::size_t least = std::max<std::size_t>(2, word.size() / 3) + 1;
  std::string all;
  for (const std::string_view candidate : known) {
    all += (all.empty() ? "" : ", ") + std::string(candidate);
    std::size_t distance = edit_distance(word, candidate);
    if (distance >= std::min(word.size(), candidate.size())) distance = kLongestWord;
    // An abbreviation, or a longer name such as memory_limit, counts as a typing slip.
    const bool contained = candidate.find(word) != word.npos || word.find(candidate) != word.npos;
    if (contained && std::min(word.size(), candidate.size()) >= 3) {
      distance = std::min<std::size_t>(distance, 2);
    }
    if (distance < least) {
      least = distance;
      nearest = candidate;
    }
  }
  return nearest.empty() ? "; choose from " + all
                         : "; did you mean '" + std::string(nearest) + "'?";
}

}  // namespace snugfit::detail
