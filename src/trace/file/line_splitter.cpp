#include "trace/file/line_splitter.hpp"

#include <algorithm>
#include <utility>

#include "core/status.hpp"
#include "snugfit/trace_file.hpp"

namespace snugfit::detail {
namespace {

constexpr std::size_t kSignatureBytes = 4;
constexpr std::size_t kDecodeStepBytes = 65536;

void append_utf8(std::string& text, char32_t code) {
  constexpr unsigned kLeads[] = {0, 0xc0, 0xe0, 0xf0};
  const int trailing = int{code >= 0x80} + int{code >= 0x800} + int{code >= 0x10000};
  text += static_cast<char>(kLeads[trailing] | code >> (6 * trailing));
  for (int index = trailing; index-- > 0;) {
    text += static_cast<char>(0x80 | (code >> (6 * index) & 0x3f));
  }
}

}  // namespace

Error line_error(std::size_t line, const std::string& message) {
  return Error(ErrorCode::kMalformedInput, "line " + std::to_string(line) + ": " + message);
}

Status LineSplitter::feed(std::string_view bytes) {
  if (encoding_ == Encoding::kUnknown) {
    const std::string_view start = bytes.substr(0, kSignatureBytes - undecoded_.size());
    undecoded_ += start;
    bytes.remove_prefix(start.size());
    if (undecoded_.size() < kSignatureBytes) return {};
    SNUGFIT_TRY(detect_encoding());
  }
  return decode(bytes);
}

Result<std::string_view> LineSplitter::finish() {
  if (encoding_ == Encoding::kUnknown) SNUGFIT_TRY(detect_encoding());
  return std::string_view(partial_line_);
}

Status LineSplitter::detect_encoding() {
  const std::string signature = std::exchange(undecoded_, {});
  std::string_view start = signature;
  const auto skip = [&](std::string_view mark) {
    const bool present = start.starts_with(mark);
    if (present) start.remove_prefix(mark.size());
    return present;
  };
  if (skip("\x1f\x8b")) return line_error(1, "the file is compressed with gzip; unpack it first");
  if (skip("PK\x03\x04")) {
    return line_error(1, "the file is a zip archive or a workbook; save the trace as CSV");
  }
  // Without a byte-order mark, UTF-16 shows by the zero in every other byte of plain letters.
  const auto zeros_at = [&](std::size_t first) {
    return start.size() == kSignatureBytes && start[first] == 0 && start[first + 2] == 0 &&
           start[1 - first] != 0;
  };
  if (skip("\xff\xfe") || zeros_at(1)) {
    encoding_ = Encoding::kUtf16Little;
  } else if (skip("\xfe\xff") || zeros_at(0)) {
    encoding_ = Encoding::kUtf16Big;
  } else {
    skip("\xef\xbb\xbf");
    encoding_ = Encoding::kUtf8;
  }
  return decode(start);
}

Status LineSplitter::decode(std::string_view bytes) {
  if (encoding_ == Encoding::kUtf8) return split(bytes);
  for (std::size_t start = 0; start < bytes.size(); start += kDecodeStepBytes) {
    SNUGFIT_TRY(decode_utf16(bytes.substr(start, kDecodeStepBytes)));
  }
  return {};
}

Status LineSplitter::decode_utf16(std::string_view bytes) {
  undecoded_ += bytes;
  const std::size_t high = encoding_ == Encoding::kUtf16Little ? 1 : 0;
  const auto unit_at = [&](std::size_t at) -> char32_t {
    return static_cast<unsigned char>(undecoded_[at + high]) << 8 |
           static_cast<unsigned char>(undecoded_[at + 1 - high]);
  };
  std::string text;
  std::size_t at = 0;
  for (; at + 2 <= undecoded_.size(); at += 2) {
    char32_t code = unit_at(at);
    if ((code & 0xfc00) == 0xd800) {
      if (at + 4 > undecoded_.size()) break;
      if ((unit_at(at + 2) & 0xfc00) == 0xdc00) {
        at += 2;
        code = 0x10000 + ((code & 0x3ff) << 10 | (unit_at(at) & 0x3ff));
      }
    }
    const bool lone_surrogate = code >= 0xd800 && code <= 0xdfff;
    append_utf8(text, lone_surrogate ? 0xfffd : code);
  }
  undecoded_.erase(0, at);
  return split(text);
}

Status LineSplitter::split(std::string_view text) {
  while (!text.empty() && !in_zeros_) {
    if (std::exchange(after_carriage_return_, false) && text[0] == '\n') {
      text.remove_prefix(1);
      continue;
    }
    const std::string_view window = text.substr(0, kMaxTraceRowBytes + 1);
    const auto stop = std::find_if(window.begin(), window.end(), [](char byte) {
      return byte == '\n' || byte == '\r' || byte == '\0';
    });
    std::string_view line = text.substr(0, stop - window.begin());
    text.remove_prefix(line.size());
    if (partial_line_.size() + line.size() > kMaxTraceRowBytes) {
      return line_error(line_number_, "the line is longer than the limit of " +
                                          std::to_string(kMaxTraceRowBytes) + " bytes");
    }
    if (text.empty() || text[0] == '\0') {
      partial_line_ += line;
      in_zeros_ = !text.empty();
      break;
    }
    if (!partial_line_.empty()) line = partial_line_ += line;
    SNUGFIT_TRY(on_line_(line));
    partial_line_.clear();
    ++line_number_;
    after_carriage_return_ = text[0] == '\r';
    text.remove_prefix(1);
  }
  if (text.find_first_not_of('\0') == text.npos) return {};
  return line_error(line_number_, "binary data, where a trace has CSV text");
}

}  // namespace snugfit::detail
