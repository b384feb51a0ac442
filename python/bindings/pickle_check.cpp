// Python's unpickler can be told not to import, but it still trusts lengths and memo indices, and
// hashes keys of any depth. This walk passes only pickles of plain data that cost what they weigh.
// It is here because snapshots reach gigabytes, too many opcodes for Python's own pickletools.
#include <cstdint>
#include <string>
#include <vector>

#include "bindings.hpp"

namespace snugfit::python {
namespace {

enum class Kind : std::uint8_t { kKey, kValue, kList, kDict };

class PickleCheck {
 public:
  PickleCheck(std::string_view bytes, std::size_t max_containers)
      : bytes_(bytes), containers_left_(max_containers) {}

  void run() {
    while (step()) {
    }
  }

 private:
  // The nesting that a snapshot needs is seven.
  static constexpr std::size_t kMaxDepth = 100;
  static constexpr std::size_t kMaxIntegerBytes = 16;

  struct Item {
    Kind kind;
    std::uint8_t depth;
  };

  [[noreturn]] void refuse(const std::string& why) const {
    throw Failure{Error(ErrorCode::kMalformedInput, "byte " + std::to_string(start_) + ": " + why)};
  }

  void require(bool condition) const {
    if (!condition) refuse("the pickle is damaged");
  }

  void need(std::uint64_t count) const {
    if (count > bytes_.size() - position_) {
      refuse("the pickle is cut off: it ends after " + std::to_string(bytes_.size()) + " bytes");
    }
  }

  std::uint64_t number(std::size_t width) {
    need(width);
    std::uint64_t value = 0;
    for (std::size_t index = 0; index < width; ++index) {
      value |= std::uint64_t{static_cast<unsigned char>(bytes_[position_++])} << (8 * index);
    }
    return value;
  }

  void scalar(Kind kind, std::uint64_t payload) {
    need(payload);
    position_ += payload;
    stack_.push_back({kind, 0});
  }

  void long_integer(std::uint64_t payload) {
    if (payload > kMaxIntegerBytes) refuse("an integer is too long to be a size or an address");
    scalar(Kind::kValue, payload);
  }

  std::size_t floor() const { return marks_.empty() ? 0 : marks_.back(); }

  void check_depth(std::size_t depth) const {
    if (depth < kMaxDepth) return;
    refuse("the pickle is nested more than " + std::to_string(kMaxDepth) + " deep");
  }

  void push_mark() {
    check_depth(marks_.size());
    marks_.push_back(stack_.size());
  }

  std::size_t pop_mark() {
    require(!marks_.empty());
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void open_container(Kind kind) {
    if (containers_left_-- == 0) refuse("the pickle holds too many lists and dictionaries");
    stack_.push_back({kind, 1});
  }

  // Moves the top `count` items into the container beneath them.
  void fill(Kind kind, std::size_t count) {
    require(stack_.size() - floor() > count && (kind != Kind::kDict || count % 2 == 0));
    const std::size_t first = stack_.size() - count;
    Item& container = stack_[first - 1];
    require(container.kind == kind);
    for (std::size_t index = 0; index < count; ++index) {
      const Item item = stack_[first + index];
      if (kind == Kind::kDict && index % 2 == 0 && item.kind != Kind::kKey) {
        refuse("a dictionary key is not text, so this is no memory snapshot");
      }
      check_depth(item.depth);
      if (item.depth >= container.depth) container.depth = item.depth + 1;
    }
    stack_.resize(first);
  }

  void tuple(std::size_t count) {
    require(stack_.size() - floor() >= count);
    open_container(Kind::kValue);
    std::swap(stack_.back(), stack_[stack_.size() - 1 - count]);
    fill(Kind::kValue, count);
  }

  void remember(std::uint64_t index) {
    // Picklers count up from 0 or 1; the unpickler would make room for any index at all.
    require(stack_.size() > floor() && index <= memo_.size() + 1);
    if (index >= memo_.size()) memo_.resize(index + 1, {Kind::kValue, 0});
    memo_[index] = stack_.back();
  }

  void recall(std::uint64_t index) {
    require(index < memo_.size());
    stack_.push_back(memo_[index]);
  }

  bool step() {
    start_ = position_;
    // clang-format off
    switch (number(1)) {
      case '.': return false;                                    // STOP
      case 0x80: number(1); break;                               // PROTO
      case 0x95: need(number(8)); break;                         // FRAME
      case '(': push_mark(); break;                              // MARK
      case 'N': case 0x88: case 0x89: scalar(Kind::kValue, 0); break;  // NONE, NEWTRUE, NEWFALSE
      case 'K': scalar(Kind::kKey, 1); break;                    // BININT1
      case 'M': scalar(Kind::kKey, 2); break;                    // BININT2
      case 'J': scalar(Kind::kValue, 4); break;                  // BININT
      case 'G': scalar(Kind::kValue, 8); break;                  // BINFLOAT
      case 0x8a: long_integer(number(1)); break;                 // LONG1
      case 0x8b: long_integer(number(4)); break;                 // LONG4
      case 0x8c: case 'C': scalar(Kind::kKey, number(1)); break;   // SHORT_BINUNICODE, SHORT_BINBYTES
      case 'X': case 'B': scalar(Kind::kKey, number(4)); break;    // BINUNICODE, BINBYTES
      case 0x8d: case 0x8e: scalar(Kind::kKey, number(8)); break;  // BINUNICODE8, BINBYTES8
      case ']': open_container(Kind::kList); break;              // EMPTY_LIST
      case '}': open_container(Kind::kDict); break;              // EMPTY_DICT
      case ')': tuple(0); break;                                 // EMPTY_TUPLE
      case 0x85: tuple(1); break;                                // TUPLE1
      case 0x86: tuple(2); break;                                // TUPLE2
      case 0x87: tuple(3); break;                                // TUPLE3
      case 't': tuple(pop_mark()); break;                        // TUPLE
      case 'a': fill(Kind::kList, 1); break;                     // APPEND
      case 'e': fill(Kind::kList, pop_mark()); break;            // APPENDS
      case 's': fill(Kind::kDict, 2); break;                     // SETITEM
      case 'u': fill(Kind::kDict, pop_mark()); break;            // SETITEMS
      case 0x94: remember(memo_.size()); break;                  // MEMOIZE
      case 'q': remember(number(1)); break;                      // BINPUT
      case 'r': remember(number(4)); break;                      // LONG_BINPUT
      case 'h': recall(number(1)); break;                        // BINGET
      case 'j': recall(number(4)); break;                        // LONG_BINGET
      case 'c': case 0x93: case 'i': case 'o': case 'R': case 'b': case 0x81: case 0x92:
      case 0x82: case 0x83: case 0x84: case 'P': case 'Q':
        refuse("the pickle names a class or a function, which a memory snapshot never does; "
               "it was refused and nothing was run");
      default:
        refuse("the pickle is damaged, or holds something that no memory snapshot does");
    }
    // clang-format on
    return true;
  }

  std::string_view bytes_;
  std::size_t containers_left_;
  std::size_t position_ = 0;
  std::size_t start_ = 0;
  std::vector<Item> stack_;
  std::vector<std::size_t> marks_;
  std::vector<Item> memo_;
};

}  // namespace

void bind_pickle_check(nb::module_& module) {
  module.def("check_pickle", [](const nb::bytes& pickle, std::size_t max_containers) {
    PickleCheck check(view_of(pickle), max_containers);
    const GilRelease release;
    check.run();
  });
}

}  // namespace snugfit::python
