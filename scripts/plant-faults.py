"""Plants one fault at a time in a scratch copy of the library, and checks that a test notices.

Usage: plant-faults.py BUILD [WORD], where WORD picks the faults whose names contain it.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

SOURCES = Path(__file__).resolve().parents[1] / "src"
TESTS = ["pool_test", "pool_heap_test", "pool_property_test", "allocator_test", "cache_test"]
HANG_SECONDS = 300


class Fault(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str
    user: str = ""  # For a header, the one source file that is compiled with the fault.


FAULTS = [
    Fault(
        "a missed merge",
        "placement/block_map.hpp",
        "if (nodes_[after].owner == set.id) {",
        "if (false) {",
        user="allocator/pool/warm_path.cpp",
    ),
    Fault(
        "reuse across streams without a wait",
        "allocator/pool/engine/attempt.cpp",
        "if (work.timeline.get() == waiter || work.finished()) continue;",
        "continue;",
    ),
    Fault(
        "a skipped rollback of mapped pages",
        "allocator/pool/memory/memory.cpp",
        "(void)unmap(address, extent.handle);",
        ";",
    ),
    Fault(
        "a region leaked when the host heap fails",
        "allocator/pool/engine/growth.cpp",
        "(void)memory_.remove(region.begin);",
        "",
    ),
    Fault(
        "a stream's clock that stands still",
        "device/timeline.cpp",
        "const Stamp asked = tick();",
        "const Stamp asked = now_;",
    ),
    Fault(
        "a bare handle's later work forgotten",
        "allocator/stream_tracker.cpp",
        "covered ? stream.now() : user.stamp",
        "user.stamp",
    ),
    Fault(
        "a capture that goes unnoticed",
        "allocator/stream_tracker.cpp",
        "if (graph && *graph) call.graph =",
        "if (false) call.graph =",
    ),
    Fault(
        "a wait queued ahead of the fence",
        "device/stream.cpp",
        "detail::known_streams_of(*device_).fence_before_wait(*device_, native());",
        "",
    ),
    Fault(
        "a lost wake-up",
        "allocator/pool/slow_path.cpp",
        "escalation_.note_free();",
        "",
    ),
    Fault(
        "a race between a trim and the warm path",
        "allocator/pool/books/idle.cpp",
        " || !home.work_in(idle.first, part).empty()",
        "",
    ),
    Fault(
        "a graph's memory given away",
        "allocator/pool/books/idle.cpp",
        "arena->group().is_graph || ",
        "",
    ),
    Fault(
        "a refusal after a bounded search alone",
        "allocator/pool/engine/placement.cpp",
        "return look_everywhere() ? Rung() : outcome;",
        "return outcome;",
    ),
    Fault(
        "other threads' streams asked during a capture",
        "allocator/pool/engine/attempt.cpp",
        " || !reclaimer_.may_give_back()) return false;",
        ") return false;",
    ),
    Fault(
        "growth beside finished memory",
        "allocator/pool/engine/placement.cpp",
        "shard_.with(hides) &&",
        "false &&",
    ),
    Fault(
        "a trim undone by a later merge",
        "allocator/pool/books/settle.cpp",
        "if (!is_idle(id)) continue;",
        "if (!is_idle(id) || is_finished(id)) continue;",
    ),
    Fault(
        "contents lost in sleep",
        "allocator/pool/memory/sleep.cpp",
        "if (found == contents.end()) continue;",
        "if (!saving || found == contents.end()) continue;",
    ),
    Fault(
        "a driver called after fork",
        "allocator/pool/pool.cpp",
        "lost_to_fork_ = !device_->info().survives_fork;",
        "",
    ),
    Fault(
        "a view's pieces reused without a wait",
        "allocator/pool/books/stitched.cpp",
        "merge_waits(claim.waits);",
        "claim.waits.clear();",
    ),
    Fault(
        "one handle twice in a block",
        "allocator/pool/policy/views.cpp",
        "std::prev(after)->second > home.begin",
        "false",
    ),
    Fault(
        "a handle released with an alias left",
        "allocator/pool/memory/memory.cpp",
        "SNUGFIT_TRY(unmap_aliases_of({found->first, found->first + handle.bytes}));",
        "",
    ),
    Fault(
        "a view unmapped under queued work",
        "allocator/pool/books/books.cpp",
        "if (is_stitched) views_.add_use(nodes_[block].offset, waits);",
        "",
    ),
    Fault(
        "a graph's view dropped",
        "allocator/pool/books/books.cpp",
        "if (is_stitched) prepared.kept_in_view.emplace(graph, nodes_[block].offset);",
        "",
    ),
    Fault(
        "a newer view preferred",
        "allocator/pool/policy/views.cpp",
        "if (!best.empty() && free[first].serial >= best.back().serial) continue;",
        "if (first_fit(free.subspan(first, end - first), shape).size() > 0) best.clear();",
    ),
    Fault(
        "a run of free memory across two spans",
        "allocator/pool/books/stitched.cpp",
        "nodes_[id].before != std::exchange(last, id)",
        "nodes_[id].offset != nodes_[std::exchange(last, id)].end()",
    ),
    Fault(
        "streams that drift from round to round",
        "allocator/pool/books/rewind.cpp",
        "is_due_to_rewind_ = true;",
        "",
    ),
    Fault(
        "a rewind that hides unused memory from the release policy",
        "allocator/pool/books/rewind.cpp",
        "leads_ = {};",
        "move_finished(parked_, ready_);",
    ),
    Fault(
        "a new stream taken for its handle's last",
        "allocator/pool/bare_path.cpp",
        "!timeline->stands_for(native, id)",
        "id == 0",
    ),
    Fault(
        "another lane's unfinished block taken",
        "allocator/pool/books/claims.cpp",
        "!other.timeline->finished(other.latest_stamp) ||",
        "",
    ),
    Fault(
        "a reserve that is never repaid",
        "allocator/pool/engine/repayment.cpp",
        "const bool is_due = owed > 0 && now.bytes < floor_bytes();",
        "const bool is_due = false;",
    ),
    Fault(
        "a saved copy that goes with its first block",
        "allocator/pool/memory/sleep.cpp",
        "(copy->second.blocks += change) == 0",
        "change < 0",
    ),
    Fault(
        "sleeping blocks in a refusal's figures",
        "allocator/pool/inspect/holdings.cpp",
        "if (!arena.group().is_asleep) count_arena",
        "count_arena",
    ),
    Fault(
        "growth into padding that is in use",
        "allocator/pool/resize.cpp",
        "block.seen.bytes < block.seen.size ?",
        "false ?",
    ),
    Fault(
        "a growth's stream forgotten at the free",
        "allocator/pool/books/resize.cpp",
        "if (request.user != nullptr) declare_use(",
        "if (false) declare_use(",
    ),
    Fault(
        "a span reused while a graph keeps its end",
        "allocator/pool/books/growable.cpp",
        "is_usable(id, request, Reuse::kFinished)",
        "id != kNoNode",
    ),
    Fault(
        "a cache emptied while its frees are pending",
        "allocator/eviction.cpp",
        "return shortfall_->is_on_its_way || !ask(",
        "return !ask(",
    ),
]


def build_library(build: Path, fault: Fault, scratch: Path) -> None:
    text = (SOURCES / fault.file).read_text()
    if text.count(fault.right) != 1:
        sys.exit(f"{fault.file} no longer has exactly one '{fault.right}'; update {__file__}")
    compiled = fault.user or fault.file
    for name in (compiled, fault.file):
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).write_text((SOURCES / name).read_text())
    (scratch / fault.file).write_text(text.replace(fault.right, fault.wrong))

    objects = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        compiler, *flags, _, output, _, source = shlex.split(entry["command"])
        if Path(source) == SOURCES / compiled:
            output = str(scratch / "fault.o")
            command = [compiler, f"-I{scratch}", *flags, "-O0", "-w", "-o", output]
            subprocess.run([*command, "-c", scratch / compiled], check=True)
        if Path(output).parts[0] == "src" or Path(output).parent == scratch:
            objects.append(build / output)
    library = scratch / "libsnugfit.so.0"
    subprocess.run(["c++", "-shared", "-Wl,-Bsymbolic", "-o", library, *objects], check=True)


def first_failure(build: Path, library_folder: Path) -> str | None:
    """The first test that fails, crashes or hangs with that folder's library."""
    environment = {**os.environ, "LD_LIBRARY_PATH": str(library_folder)}
    for test in TESTS:
        command = ["timeout", str(HANG_SECONDS), str(build / "bin" / test), "--gtest_fail_fast"]
        run = subprocess.run(command, env=environment, capture_output=True, check=False)
        if run.returncode != 0:
            started = re.findall(r"\[ RUN +\] (\S+)", run.stdout.decode(errors="replace"))
            failed = re.findall(r"\[  FAILED  \] ([^\s,]+)", run.stdout.decode(errors="replace"))
            if not started:
                sys.exit(f"{test} did not start: {run.stderr.decode(errors='replace')}")
            return str(failed[0] if failed else started[-1])
    return None


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    if test := first_failure(build, build / "src"):
        sys.exit(f"{test} fails with no fault planted")
    survivors = 0
    for fault in FAULTS:
        if "".join(sys.argv[2:]) not in fault.name:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            build_library(build, fault, Path(scratch))
            test = first_failure(build, Path(scratch))
        print(f"{fault.name}: {f'caught by {test}' if test else 'SURVIVED'}", flush=True)
        survivors += test is None
    return 1 if survivors else 0


if __name__ == "__main__":
    sys.exit(main())
