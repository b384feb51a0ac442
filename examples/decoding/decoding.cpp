// A decoding loop whose sequences want more memory than there is. Each cache grows in place, token
// by token. At the limit a pressure callback preempts another sequence, which is recomputed later.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <snugfit/snugfit.hpp>
#include <vector>

namespace {

using Word = std::uint64_t;
using Tokens = std::vector<Word>;

// A cache leaves less than a page of 2 MiB unused, so four of them lose less than 2% of this.
constexpr std::size_t kLimitBytes = 512 * snugfit::kMiB;
constexpr double kWantedShare = 0.98;
constexpr std::size_t kEntryBytes = 160 * snugfit::kKiB;  // One token's keys and values.
constexpr std::size_t kEntryWords = kEntryBytes / sizeof(Word);

struct Request {
  std::size_t prompt_length;
  std::size_t final_length;
};
constexpr Request kRequests[] = {{310, 1100}, {45, 1000}, {170, 1250}, {520, 1400}};

// A toy model in whole numbers. It reads one key and one value from each earlier token's entry.
Word mix(Word x) { return (x ^ (x >> 29)) * 0xBF58476D1CE4E5B9 + 1; }
Word entry_word(Word token, std::size_t position, std::size_t index) {
  return mix(mix(token) + position) + index * 0x9E3779B97F4A7C15;
}
std::size_t key_index(Word query) { return query % (kEntryWords - 1); }
Word score(Word query, Word key) { return mix(query ^ key) >> 56; }
Word weight(Word score, Word best) { return Word{1} << 32 >> ((best - score) / 8); }

Tokens prompt_of(const Request& request) {
  Tokens tokens{request.final_length};
  while (tokens.size() < request.prompt_length) tokens.push_back(mix(tokens.back()));
  return tokens;
}

/// The same model with no cache: every key and value is computed when it is needed.
Tokens reference(const Request& request) {
  Tokens tokens = prompt_of(request);
  while (tokens.size() < request.final_length) {
    const Word query = tokens.back();
    const auto word = [&](std::size_t at, std::size_t offset) {
      return entry_word(tokens[at], at, key_index(query) + offset);
    };
    Word best = 0;
    Word sum = 0;
    for (std::size_t at = 0; at < tokens.size(); ++at)
      best = std::max(best, score(query, word(at, 0)));
    for (std::size_t at = 0; at < tokens.size(); ++at)
      sum += weight(score(query, word(at, 0)), best) * word(at, 1);
    tokens.push_back(mix(sum));
  }
  return tokens;
}

struct Sequence {
  Request request;
  Tokens tokens;
  snugfit::OwningDeviceMemory cache;
  std::size_t cached_tokens = 0;

  bool is_done() const { return tokens.size() == request.final_length; }
  void drop_cache() {
    cached_tokens = 0;
    cache.resize(0).value();  // The pages go back to the pool, and the addresses stay.
  }
};

struct Tally {
  std::size_t peak_cache_bytes = 0;
  std::size_t moved_caches = 0;
  std::size_t moved_bytes = 0;
  std::size_t preemptions = 0;
  std::size_t tokens_with_scratch = 0;
  std::size_t tokens_without = 0;
};

class Decoder {
 public:
  explicit Decoder(const std::shared_ptr<snugfit::Allocator>& pool) : scratch_(pool, {}) {
    snugfit::AllocatorAdapter adapter(pool);
    for (const Request& request : kRequests) {
      const snugfit::AllocationOptions options{.tag = snugfit::Tag("cache"),
                                               .max_bytes = request.final_length * kEntryBytes};
      sequences.push_back({request, prompt_of(request), adapter.allocate(0, 0, options).value()});
    }
    pressure_ = pool->on_pressure([this](const snugfit::Pressure&) { preempt_one(); });
    // A cache that keeps its address could be copied only by unmapping the pages under it.
    unmappings_ = pool->device()->observe(
        {.acquired = [](void*, std::size_t) {},
         .releasing = [this](void* address,
                             std::size_t bytes) { note_unmapping(address, bytes); }});
  }

  /// Gives a token to each sequence that has room. False if none had.
  bool step() {
    bool has_advanced = false;
    for (Sequence& sequence : sequences) {
      if (sequence.is_done() || !extend_cache(sequence)) continue;
      sequence.tokens.push_back(attend(sequence));
      if (sequence.is_done()) sequence.drop_cache();
      has_advanced = true;
    }
    scratch_.reset().value();
    return has_advanced;
  }

  std::vector<Sequence> sequences;
  Tally tally;

 private:
  /// Computes the entries that the cache lacks: the last token's, or all after a preemption.
  bool extend_cache(Sequence& sequence) {
    Word* const words = sequence.cache.data<Word>();
    const std::size_t bytes = sequence.tokens.size() * kEntryBytes;
    growing_ = &sequence;
    // An optional request evicts nothing, so a waiting sequence starts only when there is room.
    const snugfit::Status grown =
        sequence.cache.resize(bytes, {.optional = sequence.cached_tokens == 0});
    growing_ = nullptr;
    if (!grown && grown.error().code() == snugfit::ErrorCode::kOutOfMemory) return false;
    grown.value();

    for (std::size_t& at = sequence.cached_tokens; at < sequence.tokens.size(); ++at) {
      const Word token = sequence.tokens[at];
      Word* const entry = words + at * kEntryWords;
      for (std::size_t index = 0, position = at; index < kEntryWords; ++index)
        entry[index] = entry_word(token, position, index);
    }

    const auto block = sequence.cache.allocator()->block_info(words);
    tally.moved_caches += !block || block->requested_bytes != bytes;
    std::size_t cache_bytes = 0;
    for (const Sequence& each : sequences) cache_bytes += each.cache.size_bytes();
    tally.peak_cache_bytes = std::max(tally.peak_cache_bytes, cache_bytes);
    return true;
  }

  /// Takes the cache that is cheapest to recompute. The pool calls again if that was not enough.
  void preempt_one() {
    Sequence* victim = nullptr;
    for (Sequence& sequence : sequences) {
      if (&sequence == growing_ || sequence.cached_tokens == 0) continue;
      if (victim == nullptr || sequence.cached_tokens < victim->cached_tokens) victim = &sequence;
    }
    if (victim == nullptr) return;
    victim->drop_cache();
    ++tally.preemptions;
  }

  /// Keeps the scores in scratch if there is room, and otherwise computes each one twice.
  Word attend(const Sequence& sequence) {
    const Word query = sequence.tokens.back();
    const std::size_t length = sequence.cached_tokens;
    const Word* const keys = sequence.cache.data<Word>() + key_index(query);
    Word* scores = nullptr;
    if (length * sizeof(Word) <= scratch_.limit_bytes().value_or(SIZE_MAX)) {
      if (const auto room = scratch_.allocate<Word>(std::ssize(sequence.tokens)))
        scores = room->data();
    }
    ++(scores != nullptr ? tally.tokens_with_scratch : tally.tokens_without);

    Word best = 0;
    for (std::size_t at = 0; at < length; ++at) {
      const Word its_score = score(query, keys[at * kEntryWords]);
      best = std::max(best, its_score);
      if (scores != nullptr) scores[at] = its_score;
    }
    Word sum = 0;
    for (std::size_t at = 0; at < length; ++at) {
      const Word* const key = keys + at * kEntryWords;
      sum += weight(scores != nullptr ? scores[at] : score(query, key[0]), best) * key[1];
    }
    return mix(sum);
  }

  void note_unmapping(void* address, std::size_t bytes) {
    const auto begin = reinterpret_cast<std::uintptr_t>(address);
    for (const Sequence& sequence : sequences) {
      const auto cache = reinterpret_cast<std::uintptr_t>(sequence.cache.data());
      const auto from = std::max(begin, cache);
      const auto to = std::min(begin + bytes, cache + sequence.cached_tokens * kEntryBytes);
      if (from < to) tally.moved_bytes += to - from;
    }
  }

  snugfit::OwningScratchAllocator scratch_;
  const Sequence* growing_ = nullptr;
  // Last, so that they end before what their callbacks use.
  snugfit::Subscription pressure_;
  snugfit::Subscription unmappings_;
};

}  // namespace

int main() try {
  // With keep_host_memory no background thread unmaps, so every callback runs on this one.
  Decoder decoder(snugfit::BfcAllocator::create(snugfit::HostDevice::create().value(),
                                                {.limit = {kLimitBytes}, .keep_host_memory = true})
                      .value());
  while (decoder.step()) {
  }

  const Tally& tally = decoder.tally;
  const double share = static_cast<double>(tally.peak_cache_bytes) / kLimitBytes;
  const auto right = std::ranges::count_if(decoder.sequences, [](const Sequence& sequence) {
    return sequence.tokens == reference(sequence.request);
  });
  std::printf("%td of %zu sequences equal the reference, after %zu preemptions\n", right,
              decoder.sequences.size(), tally.preemptions);
  std::printf("The caches reached %.1f%% of %s; %zu moved, and %zu bytes were copied\n",
              100 * share, snugfit::format_bytes(kLimitBytes).c_str(), tally.moved_caches,
              tally.moved_bytes);
  std::printf("%zu tokens had scratch, and %zu did without\n", tally.tokens_with_scratch,
              tally.tokens_without);
  const bool grew_in_place = share >= kWantedShare && tally.moved_caches + tally.moved_bytes == 0;
  const bool took_every_path =
      tally.preemptions > 0 && tally.tokens_with_scratch > 0 && tally.tokens_without > 0;
  return right == std::ssize(kRequests) && grew_in_place && took_every_path ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
