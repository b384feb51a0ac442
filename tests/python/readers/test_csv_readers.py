import gzip
import re
import subprocess
import sys
import tarfile

import pytest
from samples import GIB, MINIMALLOC, OWN, RMM, failed_snapshot, memory_event, profile

from snugfit._readers.formats import source

FIRST_EVENTS = ["alloc 4096", "alloc 1000", "free 4096", "alloc 70"]
TABLES = pytest.mark.parametrize("table", [OWN, RMM, MINIMALLOC], ids=["own", "rmm", "minimalloc"])


def each_row(change):
    return lambda text: "".join(",".join(change(row.split(","))) + "\n" for row in text.split())


SAVED_AS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "upper case": str.upper,
    "reversed columns": each_row(reversed),
    "quoted": each_row(lambda cells: (f'"{cell}"' for cell in cells)),
    "spaces": each_row(lambda cells: (f" {cell} " for cell in cells)),
    "empty column": each_row(lambda cells: [*cells, ""]),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,,,\n"),
    "title": lambda text: '[Run 7], "the big one"\nexported today,,,\n\n' + text,
    "thousands": lambda text: text.replace(",4096", ',"4,096"'),
    "decimals": lambda text: text.replace(",70", ",70.0"),
    "UTF-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "Latin-1 title": lambda text: ("Größen\n" + text).encode("latin-1"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@TABLES
@pytest.mark.parametrize("way", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(converted, table, way):
    clean, saved = converted(table.encode()), SAVED_AS[way](table)
    assert clean[:4] == FIRST_EVENTS
    assert converted(saved if isinstance(saved, bytes) else saved.encode()) == clean


@TABLES
@pytest.mark.parametrize("size", ["1.5", "-1", "many", "1E+3", "", "9" * 18, "9" * 5000])
def test_a_bad_size_names_its_line(cli, table, size):
    line = 1 + table[: table.index(",1000")].count("\n")
    content = table.replace(",1000", f",{size}").encode()
    cli("replay", content).assert_refused(f"input: line {line}: ")


@TABLES
def test_an_endless_line_is_refused(cli, table):
    cli("replay", table.encode() + b"x" * 100_000).assert_refused("longer than the limit")


def test_rmm_logs_of_other_versions(converted):
    headerless = RMM.partition("\n")[2]
    for text in (headerless, re.sub(r"(?m)^\w+,", "", RMM), re.sub(r"(?m)^\w+,", "", headerless)):
        assert converted(text.encode()) == FIRST_EVENTS
    assert converted(b"1,t,allocate failure,(nil),99,0\n") == ["failed 99"]


def test_rmm_failures_empty_requests_and_earlier_blocks(converted):
    more = "1,t,allocate,(nil),0,0\n1,t,free,(nil),0,0\n1,t,free,0x10,33,0\n"
    more += "1,t,allocate failure,(nil),99,0\n"
    assert converted((RMM + more).encode()) == ["alloc 33", *FIRST_EVENTS, "free 33", "failed 99"]


@pytest.mark.parametrize("table", [OWN, RMM], ids=["own", "rmm"])
def test_a_log_that_lost_its_tail_is_read_with_a_warning(cli, table):
    outcome = cli("replay", table[: table.rindex("70") + 1].encode(), "--json")
    assert (outcome.status, outcome.json["events"]) == (0, 3)
    assert outcome.err.count("\n") == 1 and "line 5" in outcome.err and "cut off" in outcome.err


def test_a_short_row_inside_a_log_is_refused(cli):
    cli("replay", RMM.replace(",1000,0x2", "").encode()).assert_refused("line 3")


def test_minimalloc_end_is_inclusive(converted):
    rows = "a,0,5,1\nb,5,6,2\n"
    assert converted(f"id,lower,upper,size\n{rows}".encode())[:2] == ["alloc 1", "free 1"]
    assert converted(f"buffer,start,end,size\n{rows}".encode())[:2] == ["alloc 1", "alloc 2"]


def test_minimalloc_rows_that_take_no_time_are_named(cli):
    warning = cli("fit", b"id,lower,upper,size\na,0,1,8\nb,2,2,64\nc,3,3,0\n").err
    assert "line 3: 1 buffer with an empty lifetime" in warning and "'end'" in warning


def test_minimalloc_gaps_free_all_but_their_window(converted):
    content = b"id,lower,upper,size,gaps,alignment\na,-4,9,100,1-2 4-6@10:40,12\nb,3,3,7,,\n"
    sizes = [100, 100, 30, 100]
    assert converted(content) == [f"{op} {size}" for size in sizes for op in ("alloc", "free")]


REFUSED = {
    "line 1: the file is empty": b"",
    "the file is empty": gzip.compress(b"\n \n"),
    "no known format": b"name,age\nx,3\n",
    "in no known format": bytes(range(256)),
    "zip archive": b"PK\x03\x04\0\0",
    "tar archive": gzip.compress(tarfile.TarInfo("run.csv").tobuf() + OWN.encode()),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\nsize 12\n",
    "a job's log": b"[rank0]: step 1\n[rank0]: torch.OutOfMemoryError: CUDA out of memory.\n",
    "the file is a job's log": b"[12:00:01] step 1\n",
    "line 1: an event, but no header": b"alloc,1,8,0\n",
    "line 1: the header has no 'size' column": b"id,lower,upper\n",
    "line 5: this looks like a row of totals": (MINIMALLOC + "Total,7,23,5166\n").encode(),
    "line 1: the header has no 'op' column": b"id,bytes,stream\n1,8,0\n",
    "two 'upper' columns": b"id,lower,upper,end,size\n",
    "line 2: the lifetime ends before": b"id,lower,upper,size\na,5,1,8\n",
    "line 2: the row has more cells": b"id,lower,upper,size\na,1,5,4,096\n",
    "line 2: gap '7-9'": b"id,lower,upper,size,gaps\na,1,5,8,7-9\n",
    "not valid CSV": RMM.replace("free", '"free').encode(),
    "line 4: unknown action 'flee'": RMM.replace("free", "flee").encode(),
    "byte 40: the gzip file is cut off": gzip.compress(OWN.encode())[:40],
    "gzip file is damaged": gzip.compress(OWN.encode())[:-8] + bytes(8),
}


@pytest.mark.parametrize("phrase", REFUSED)
def test_a_bad_file_is_refused_by_place_and_cause(cli, phrase):
    cli("replay", REFUSED[phrase]).assert_refused(phrase)


@pytest.mark.parametrize("content", [failed_snapshot(GIB, 0), profile(memory_event(1, 8, 16))])
def test_other_formats_may_be_gzipped_too(converted, content):
    assert converted(gzip.compress(content)) == converted(content) != []


def test_a_gzip_bomb_is_refused_near_its_start(cli):
    bomb = gzip.compress(b"{") + gzip.compress(b" " * (16 << 20)) * 300
    outcome = cli("replay", bomb)
    outcome.assert_refused("700 times")
    assert int(re.search(r"byte (\d+)", outcome.err)[1]) < len(bomb) / 4


@pytest.mark.parametrize(
    ("start", "limit"), [(b"\x80\x04", source.MAX_WHOLE_BYTES), (b"op,id", source.MAX_TABLE_BYTES)]
)
def test_a_file_past_the_size_limit_is_refused_unread(cli, tmp_path, start, limit):
    with open(tmp_path / "sparse", "wb") as file:
        file.write(start)
        file.truncate(limit + 1)
    cli("replay", "sparse").assert_refused("past the limit")
    (tmp_path / "sparse").unlink()


def test_a_pipe_can_be_read():
    command = [sys.executable, "-m", "snugfit", "replay", "/dev/stdin", "--json"]
    process = subprocess.run(command, input=gzip.compress(RMM.encode()), capture_output=True)
    assert b'"peak_live_bytes": 5096' in process.stdout
