#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "snugfit/trace_file.hpp"
#include "support/results.hpp"

namespace snugfit::test {

inline const std::string kHeader = "op,id,bytes,stream\n";

inline Trace trace_of(const std::string& rows) { return must(parse_trace(kHeader + rows)); }

inline std::string text_of(const Trace& trace) {
  std::string text;
  must(format_trace(trace, [&](std::string_view piece) {
    text += piece;
    return Status();
  }));
  return text;
}

/// The events alone, as "alloc 0 100 @0; free 0 100 @1; ". A max_bytes follows a slash.
inline std::string events_of(const Trace& trace) {
  std::string text;
  std::vector<std::size_t> sizes(trace.blocks().size());
  auto resize = trace.resizes().begin();
  for (const TraceEvent& event : trace.events()) {
    TraceSize size{sizes[event.block]};
    if (event.op == TraceOp::kAlloc || event.op == TraceOp::kFailed) {
      size = {trace.blocks()[event.block].bytes, trace.max_bytes(event.block)};
    }
    if (event.op == TraceOp::kResize || event.op == TraceOp::kFailedResize) size = *resize++;
    if (event.op != TraceOp::kFailedResize) sizes[event.block] = size.bytes;
    text += to_string(event.op) + (" " + std::to_string(event.block)) + " " +
            std::to_string(size.bytes) +
            (size.max_bytes != 0 ? "/" + std::to_string(size.max_bytes) : "") + " @" +
            std::to_string(event.stream) + "; ";
  }
  return text;
}

inline std::string contents_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

/// An empty folder that goes with all that is in it.
class ScratchFolder {
 public:
  ScratchFolder() : path_(testing::TempDir() + "snugfit-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ~ScratchFolder() { std::filesystem::remove_all(path_); }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  std::ptrdiff_t file_count() const {
    return std::distance(std::filesystem::directory_iterator(path_), {});
  }

 private:
  std::string path_;
};

}  // namespace snugfit::test
