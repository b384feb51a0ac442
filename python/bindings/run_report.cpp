#include "run_report.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "core/descriptor.hpp"
#include "core/status.hpp"
#include "last_acts.hpp"
#include "trace/record/trace_names.hpp"

namespace snugfit::python {
namespace {

using detail::Descriptor;
using hooks::Client;

/// Bytes beyond ASCII are passed on as they are, since a path need not be UTF-8.
std::string json_string(std::string_view text) {
  std::string json = "\"";
  for (const char letter : text) {
    if (static_cast<unsigned char>(letter) >= ' ' && letter != '"' && letter != '\\') {
      json += letter;
      continue;
    }
    char escape[sizeof "\\u0000"];
    std::snprintf(escape, sizeof escape, "\\u%04x", static_cast<unsigned char>(letter));
    json += escape;
  }
  return json + '"';
}

class JsonObject {
 public:
  void add_json(std::string_view key, const std::string& json) {
    members_ += (members_.empty() ? "" : ",") + json_string(key) + ":" + json;
  }
  void add(std::string_view key, std::string_view text) { add_json(key, json_string(text)); }
  void add(std::string_view key, std::uint64_t number) { add_json(key, std::to_string(number)); }
  void add(std::string_view key, const JsonObject& object) { add_json(key, object.json()); }

  bool empty() const { return members_.empty(); }
  std::string json() const { return "{" + members_ + "}"; }

 private:
  std::string members_;
};

/// A pool as a forked child found it.
struct Inheritance {
  Stats stats;
  std::string trace;
  std::map<const Client*, std::size_t> live_bytes;
};

struct Report {
  std::string path;
  std::optional<std::uint64_t> rank;
  pid_t pid = getpid();
  /// With the time, since process ids are used again.
  std::string id = std::to_string(pid) + "-" +
                   std::to_string(std::chrono::steady_clock::now().time_since_epoch().count());
  /// The id of the nearest ancestor that set the pools up, or this one's own.
  std::string origin = id;
  std::map<const Allocator*, Inheritance> inherited;
  std::atomic<bool> was_refused{false};

  bool is_forked() const { return origin != id; }
};
std::atomic<Report*> started_report{nullptr};

/// Null in a child that was forked outside Python, where it is still the parent's.
Report* own_report() noexcept {
  Report* const report = started_report;
  return report != nullptr && report->pid == getpid() ? report : nullptr;
}

void append(const Report& report, JsonObject line) {
  line.add("id", report.id);
  line.add("origin", report.origin);
  line.add("pid", static_cast<std::uint64_t>(report.pid));
  line.add_json("rank", report.rank ? std::to_string(*report.rank) : "null");
  // The file is gone if this process outlived the run, or runs on another machine.
  Result<Descriptor> file = Descriptor::open(report.path, O_WRONLY | O_APPEND);
  // The newline comes first, so that a line that was cut short spoils no other.
  if (file) (void)file->write("\n" + line.json());
}

/// Or 0. getrusage would also count the parent's peak, from before exec.
std::size_t peak_resident_bytes() {
  constexpr std::string_view kLabel = "VmHWM:";
  Result<Descriptor> file = Descriptor::open("/proc/self/status", O_RDONLY);
  std::string buffer(16 * kKiB, '\0');
  if (!file || !file->read(buffer)) return 0;
  const std::size_t label = buffer.find(kLabel);
  if (label == buffer.npos) return 0;
  return std::strtoull(buffer.c_str() + label + kLabel.size(), nullptr, 10) * kKiB;
}

std::size_t growth(std::size_t from, std::size_t to) { return to - std::min(from, to); }

JsonObject describe_frameworks(const PoolInUse& pool, const Inheritance& inherited) {
  JsonObject frameworks;
  for (const Client* client : pool.clients) {
    if (client->allocation_count() == 0) continue;
    const auto before = inherited.live_bytes.find(client);
    JsonObject usage;
    usage.add("allocation_count", client->allocation_count());
    usage.add("peak_live_bytes", growth(before == inherited.live_bytes.end() ? 0 : before->second,
                                        client->peak_live_bytes()));
    frameworks.add(client->framework(), usage);
  }
  return frameworks;
}

/// Empty if this process has asked nothing of the pool.
JsonObject describe(const PoolInUse& pool, const Inheritance& inherited) {
  const Stats stats = pool.stack.top->stats();
  const Stats& before = inherited.stats;
  JsonObject json;
  if (stats.allocation_count == before.allocation_count &&
      stats.failure_count == before.failure_count) {
    return json;
  }
  json.add("failure_count", stats.failure_count - before.failure_count);
  json.add("inherited_bytes", before.live_bytes);
  json.add("peak_live_bytes", growth(before.live_bytes, stats.peak_live_bytes));
  json.add("peak_held_bytes", growth(before.held_bytes, stats.peak_held_bytes));
  json.add("limit_bytes", stats.limit_bytes);
  json.add("frameworks", describe_frameworks(pool, inherited));
  if (pool.stack.guard) {
    const Result<std::size_t> damage = damaged_blocks(*pool.stack.guard);
    damage ? json.add("damage", *damage) : json.add("trouble", damage.error().message());
  }
  if (const auto& recorder = pool.stack.recorder) {
    if (const Status flushed = recorder->flush(); !flushed) {
      json.add("trouble", flushed.error().message());
    } else if (const Result<std::string> path = recorder->path();
               path && *path != inherited.trace) {
      json.add("trace", *path);
    }
  }
  return json;
}

Inheritance inherit(const PoolInUse& pool) {
  Inheritance inheritance;
  pool.stack.top->reset_peaks();
  inheritance.stats = pool.stack.top->stats();
  if (pool.stack.recorder) inheritance.trace = unwrap(pool.stack.recorder->path());
  for (Client* client : pool.clients) {
    client->start_counting_anew();
    inheritance.live_bytes[client] = client->live_bytes();
  }
  return inheritance;
}

}  // namespace

void start_run_report(std::string path) {
  auto* const report = new Report;
  report->path = std::move(path);
  report->rank = detail::job_rank();
  started_report = report;
  append(*report, {});
}

void restart_run_report_in_child() {
  const Report* const parents = started_report;
  if (parents == nullptr) return;
  auto* const report = new Report;
  report->path = parents->path;
  report->rank = parents->rank;
  report->origin = parents->origin;
  for (const PoolInUse& pool : shared_pools()) {
    report->inherited[pool.stack.top.get()] = inherit(pool);
  }
  started_report = report;
  delete parents;
}

void report_milestone(Client::Milestone milestone) noexcept {
  Report* const report = own_report();
  const bool is_refusal = milestone == Client::Milestone::kRefusal;
  if (report == nullptr || (is_refusal && report->was_refused.exchange(true))) return;
  (void)detail::catching([&] {
    JsonObject line;
    if (is_refusal) line.add_json("was_refused", "true");
    append(*report, line);
    return Status();
  });
}

void report_figures() {
  const Report* const report = own_report();
  if (report == nullptr) return;
  JsonObject pools;
  for (const PoolInUse& pool : shared_pools()) {
    const auto found = report->inherited.find(pool.stack.top.get());
    const JsonObject json =
        describe(pool, found == report->inherited.end() ? Inheritance() : found->second);
    if (!json.empty()) pools.add(pool.stack.top->device()->info().name, json);
  }
  if (pools.empty() && report->is_forked()) return;
  JsonObject line;
  line.add("pools", pools);
  if (!report->is_forked()) line.add("peak_resident_bytes", peak_resident_bytes());
  append(*report, line);
}

}  // namespace snugfit::python
