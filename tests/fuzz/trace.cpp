// The input is a trace file. How it is cut into pieces must not matter, and whatever is accepted
// must survive being written and read again.
#include "fuzz/fuzz_target.hpp"
#include "snugfit/trace_file.hpp"

namespace snugfit::test {
namespace {

std::string text_of(const Trace& trace) {
  std::string text;
  must(format_trace(trace, [&](std::string_view piece) {
    text += piece;
    return Status();
  }));
  return text;
}

Result<Trace> read_in_pieces(std::string_view text) {
  TraceReader reader;
  for (std::size_t piece = 1; !text.empty(); ++piece) {
    (void)reader.feed(text.substr(0, piece));
    text.remove_prefix(std::min(piece, text.size()));
  }
  return reader.finish();
}

}  // namespace

void fuzz(std::span<const std::uint8_t> input) {
  const Result<Trace> whole = parse_trace(as_text(input));
  const Result<Trace> pieced = read_in_pieces(as_text(input));
  expect(!whole == !pieced, "the size of the pieces decides whether the file is accepted");
  if (!whole) {
    expect(std::string_view(whole.error().message()).starts_with("line "), whole.error().message());
    return expect_readable(whole.error());
  }
  const std::string written = text_of(*whole);
  expect(text_of(*pieced) == written, "the size of the pieces changes the trace");
  expect_equal(pieced->warnings().size(), whole->warnings().size(), "the number of warnings");

  const Trace again = must(parse_trace(written));
  expect(again.warnings().empty(), "a written trace is read with a warning");
  expect(text_of(again) == written, "writing and reading changes the trace");
  expect_equal(again.peak_live_bytes(), whole->peak_live_bytes(), "the peak, once read again");

  std::size_t bytes_at_peak = 0;
  for (const Holder& holder : must(whole->holders_after(whole->events_to_peak()))) {
    bytes_at_peak += holder.bytes;
  }
  expect_equal(bytes_at_peak, whole->peak_live_bytes(), "what is held at the peak");
  std::size_t events = 0;
  std::size_t resizes = 0;
  for (const std::uint32_t device : whole->devices()) {
    const Trace selected = must(whole->select_device(device));
    events += selected.events().size();
    resizes += selected.resizes().size();
  }
  expect_equal(events, whole->events().size(), "the sum of the devices' events");
  expect_equal(resizes, whole->resizes().size(), "the sum of the devices' resizes");
}

}  // namespace snugfit::test
