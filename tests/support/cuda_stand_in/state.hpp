#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "pages.hpp"
#include "stand_in.hpp"

namespace cuda_stand_in {

using Id = std::uintptr_t;

template <typename Handle>
Id id_of(Handle* handle) {
  return reinterpret_cast<Id>(handle);
}

struct Stream;
struct Capture;

/// Addresses on which the host faults.
struct Reservation {
  Reservation(std::size_t size, std::size_t alignment);

  std::shared_ptr<void> owner;
  CUdeviceptr begin = 0;
  std::size_t bytes = 0;
  std::uint64_t born = 0;
};

/// What a physical handle names. Its mappings keep it, as they can give the handle back.
struct Physical {
  std::shared_ptr<Pages> pages;
  CUmemAllocationProp properties{};
  bool imported = false;
  std::uint64_t born = 0;  ///< Also its handle.
  int references = 1;
};

/// An allocation, a mapping, or another process's allocation that is open here.
struct Range {
  enum class Kind { kPlain, kPooled, kPinned, kUnified, kMapping, kOpened };

  Kind kind;
  std::shared_ptr<Pages> pages;
  std::uint64_t born;
  Id context = 0;
  int gpu = 0;
  std::set<int> readers{};  ///< Of a mapping: the GPUs that were granted access.
  std::shared_ptr<void> addresses{};
  std::shared_ptr<Physical> physical{};  ///< Of a mapping.
  pid_t exporter = 0;
  int openings = 0;
};

struct Span {
  CUdeviceptr begin = 0;
  std::size_t bytes = 0;
};

/// The first `count` operations of a stream.
struct Point {
  std::shared_ptr<Stream> stream;
  std::uint64_t count = 0;
};

/// A wait if it has no `work`.
struct Operation {
  std::function<void()> work;
  std::vector<Span> touches{};
  Point awaited{};
};

struct Stream {
  Id context = 0;
  std::uint64_t serial = 0;
  bool blocking = true;
  bool legacy = false;
  bool stalled = false;
  int queries = 0;
  std::uint64_t finished = 0;
  std::deque<Operation> queue;
  std::shared_ptr<Capture> capture;
};

struct Event {
  Id context = 0;
  Point point{};
  std::shared_ptr<Capture> capture{};  ///< Set if it was last recorded inside one.
  bool may_be_exported = false;
  bool is_shared = false;  ///< Exported or opened.
};

/// Its end calls the destructor of a user object.
using UserObject = std::shared_ptr<void>;

struct Graph {
  std::vector<Operation> operations{};
  std::vector<UserObject> objects{};
};

struct Capture {
  const Stream* origin = nullptr;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::uint64_t thread = 0;
  std::uint64_t born = 0;
  bool valid = true;
  Graph graph{};  ///< Its handle is `born`.
  std::vector<std::weak_ptr<Stream>> streams{};
};

struct Context {
  int gpu = 0;
  int references = 0;
  bool faulted = false;
  std::map<std::uint64_t, std::shared_ptr<Stream>> default_streams{};  ///< By thread; 0 is legacy.
};

struct Thread {
  std::uint64_t serial;
  std::vector<Id> contexts{};
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  bool in_host_function = false;
};

struct State {
  Config config;
  bool initialised = false;
  std::uint64_t clock = 0x10000;  ///< Gives ids, and tells what was made during a capture.

  std::map<int, std::size_t> device_bytes;
  std::size_t host_bytes = 0;
  std::size_t abandoned = 0;

  std::map<Id, Context> contexts;
  std::map<int, Id> primary_contexts;
  std::map<CUdeviceptr, Reservation> reservations;
  std::map<CUdeviceptr, Range> ranges;
  std::map<CUmemGenericAllocationHandle, std::shared_ptr<Physical>> handles;
  std::map<ino_t, std::weak_ptr<Pages>> shared_pages;
  std::map<Id, std::shared_ptr<Stream>> streams;
  std::vector<Id> dead_stream_handles;
  std::set<std::shared_ptr<Stream>> busy_streams;
  std::map<Id, Event> events;
  std::vector<std::shared_ptr<Capture>> captures;
  std::map<Id, Graph> graphs;
  std::map<Id, UserObject> user_objects;  ///< Those that the caller still holds.
};

// Everything below runs under the driver's one lock, which enter() takes.
State& state();
Thread& this_thread();

enum class Needs { kNothing, kInit, kContext };

/// The way into every driver function: counts it, fails it if asked to, and runs `body`.
CUresult enter(const char* function, Needs needs, const std::function<void()>& body);
/// Ends the call with a result that is nobody's fault.
[[noreturn]] void answer(CUresult result);
/// Records a violation and carries on.
void report(const char* rule);
/// Unless `kept`, records a violation and ends the call.
void require(bool kept, const char* rule, CUresult result = CUDA_ERROR_INVALID_VALUE);
/// From the first cuInit on, a fork or an exit ends the driver's life.
void watch_process();

/// The entry that `key` names, which must exist.
template <typename Map>
auto& living(Map& map, typename Map::key_type key, const char* rule,
             CUresult result = CUDA_ERROR_INVALID_HANDLE) {
  const auto found = map.find(key);
  require(found != map.end(), rule, result);
  return found->second;
}

// contexts.cpp
Id current_context_id();
Context& current_context();
void require_gpu(int gpu);
/// The same for a GPU in every process, whatever its ordinal there.
int identity_of(int gpu);
std::optional<int> visible_gpu(int identity);

// memory.cpp
std::shared_ptr<Pages> take_device_pages(int gpu, std::size_t bytes);
/// Gives the range addresses on which the host faults.
CUdeviceptr add_device_range(Range range);
Range& allocation_at(CUdeviceptr address, std::initializer_list<Range::Kind> kinds);
void deallocate(CUdeviceptr address, std::initializer_list<Range::Kind> kinds);
/// The range that holds `address`, or the end.
std::map<CUdeviceptr, Range>::iterator range_at(CUdeviceptr address);
const Reservation* reservation_at(CUdeviceptr address);
/// Whether any byte of the one is also a byte of the other, through a different address.
bool are_aliased(Span first, Span second);

// mapping.cpp
CUresult enter_mapping(const char* function, const std::function<void()>& body);
CUmemGenericAllocationHandle add_physical(Physical physical);
const std::shared_ptr<Physical>& find_physical(CUmemGenericAllocationHandle handle);

// sharing.cpp
/// Empty if the attribute is about something else.
std::optional<bool> claims_handle_flag(int attribute);
void require_flags_offered(const CUmemAllocationProp& properties);

// streams.cpp
Event& find_event(CUevent event);
void finish_if_shared(const Event& event);
/// The stream that a handle names in this thread and context.
std::shared_ptr<Stream> find_stream(CUstream handle);
/// Adds to the stream's queue, or to its capture.
void submit(CUstream handle, Operation operation);
void finish(const std::shared_ptr<Stream>& stream);
void finish_context(Id context);
void report_if_in_use(Span span);
/// The same, through any mapping of one handle.
void report_if_mappings_in_use(const Physical& physical);

// capture.cpp
/// A call that is allowed during a capture only in relaxed mode.
void require_relaxed_mode();
/// Giving memory back during a capture is not known to be safe, unless it undoes growth.
void require_not_kept_by_capture(std::uint64_t born);
void require_legacy_stream_usable(const Stream& stream);
void require_not_capturing(const Stream& stream);
void require_not_captured(const Event& event);
/// Handles a wait in which the stream or the event is captured; false if neither is.
bool wait_in_capture(const std::shared_ptr<Stream>& stream, const Event& event, unsigned flags);

}  // namespace cuda_stand_in
