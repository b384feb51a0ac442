#include "snugfit/trace_file.hpp"

#include <fcntl.h>

#include "core/descriptor.hpp"
#include "core/status.hpp"
#include "trace/file/cells.hpp"
#include "trace/file/line_splitter.hpp"
#include "trace/file/replace_file.hpp"
#include "trace/file/row_reader.hpp"
#include "trace/rows.hpp"

namespace snugfit {
namespace {

using detail::catching;
using detail::Descriptor;

constexpr std::size_t kPieceBytes = 65536;

}  // namespace

struct TraceReader::State {
  detail::RowReader rows;
  detail::LineSplitter lines{
      [this](std::string_view line) { return rows.read_line(line, lines.line_number()); }};
};

TraceReader::TraceReader() noexcept = default;
TraceReader::TraceReader(TraceReader&& other) noexcept = default;
TraceReader& TraceReader::operator=(TraceReader&& other) noexcept = default;
TraceReader::~TraceReader() = default;

Status TraceReader::feed(std::string_view bytes) noexcept {
  if (!status_) return status_;
  return status_ = catching([&] {
           if (!state_) state_ = std::make_unique<State>();
           return state_->lines.feed(bytes);
         });
}

Result<Trace> TraceReader::finish() noexcept {
  const Status fed = feed({});
  const std::unique_ptr<State> state = std::move(state_);
  status_ = {};
  if (!fed) return fed.error();
  return catching([&]() -> Result<Trace> {
    const Result<std::string_view> rest = state->lines.finish();
    if (!rest) return rest.error();
    return state->rows.finish(*rest, state->lines.line_number(), state->lines.ends_torn());
  });
}

Result<Trace> parse_trace(std::string_view bytes) noexcept {
  TraceReader reader;
  SNUGFIT_TRY(reader.feed(bytes));
  return reader.finish();
}

Result<Trace> read_trace(const std::string& path) noexcept {
  return catching([&]() -> Result<Trace> {
    Result<Descriptor> file = Descriptor::open(path, O_RDONLY);
    if (!file) return file.error();
    TraceReader reader;
    std::string buffer(kPieceBytes, '\0');
    for (;;) {
      const Result<std::string_view> piece = file->read(buffer);
      if (!piece) return piece.error();
      if (piece->empty()) return reader.finish();
      SNUGFIT_TRY(reader.feed(*piece));
    }
  });
}

Status format_trace(const Trace& trace,
                    const std::function<Status(std::string_view)>& write) noexcept {
  return catching([&]() -> Status {
    if (!write)
      return Error(ErrorCode::kInvalidArgument, "format_trace needs a function, not null");
    std::string text;
    const detail::Layout layout = detail::layout_for(trace);
    detail::append_opening(text, layout);
    SNUGFIT_TRY(detail::for_each_row(trace, [&](const TraceRow& row) -> Status {
      detail::append_row(text, row, layout);
      if (text.size() < kPieceBytes) return {};
      SNUGFIT_TRY(write(text));
      text.clear();
      return {};
    }));
    detail::append_closing(text, layout);
    return write(text);
  });
}

Status write_trace(const Trace& trace, const std::string& path) noexcept {
  return catching([&]() -> Status {
    return detail::replace_file(path, [&](Descriptor& file) {
      return format_trace(trace, [&](std::string_view text) { return file.write(text); });
    });
  });
}

}  // namespace snugfit
