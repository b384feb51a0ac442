"""The commands, on traces whose blocks change size."""

import base64

from report_data import chart_data
from samples import GIB, MIB


def trace(*rows):
    return "\n".join(["op,id,bytes,stream,tag,max_bytes", *rows, ""]).encode()


GROWING = trace(
    f"alloc,1,0,0,cache,{GIB}",
    f"resize,1,{40 * MIB},0,,",
    f"alloc,2,{24 * MIB},0,weights,",
    f"resize,1,{60 * MIB},0,,",
    f"resize,1,{2 * MIB},0,,",
)


def refused(size, *earlier):
    """A cache of 40 MiB is refused `size`, beside 24 MiB of weights in 100 MiB of room."""
    return trace(
        f"alloc,1,0,0,cache,{GIB}",
        *earlier,
        f"resize,1,{40 * MIB},0,,",
        f"alloc,2,{24 * MIB},0,weights,",
        f"held,0,{100 * MIB},0,,",
        "available,0,0,0,,",
        f"failed_resize,1,{size},0,,",
    )


def test_pages_grow_a_block_in_place_and_regions_copy_it(cli):
    fit = cli("fit", GROWING, "--json").json
    assert fit["min_capacity_bytes"] == fit["peak_live_bytes"] == 84 * MIB
    assert fit["regions_min_capacity_bytes"] > 84 * MIB
    assert cli("replay", GROWING, "--json").json["copied_bytes"] == 0
    assert cli("replay", GROWING, "--json", "--regions").json["copied_bytes"] == 40 * MIB
    assert "Copied to resize" in cli("replay", GROWING, "--regions").out
    assert cli("replay", GROWING, "--limit=82MiB").status == 1


def test_holders_have_their_size_at_the_peak(cli):
    holders = cli("explain", GROWING, "--json").json["holders"]
    assert [(each["tag"], each["bytes"]) for each in holders] == [
        ("cache", 60 * MIB),
        ("weights", 24 * MIB),
    ]


def test_a_refused_resize_is_judged_by_its_growth(cli):
    fits = cli("explain", refused(76 * MIB), "--json").json
    assert (fits["verdict"], fits["would_fit"]) == ("fragmentation", True)
    assert fits["min_capacity_with_failed_request_bytes"] == 100 * MIB
    keys = ("requested_bytes", "resized_from_bytes", "live_bytes", "tag")
    assert [fits["failure"][key] for key in keys] == [36 * MIB, 40 * MIB, 64 * MIB, "cache"]
    too_much = cli("explain", refused(76 * MIB + 1), "--json").json
    assert (too_much["verdict"], too_much["would_fit"]) == ("too_much_live_data", False)
    assert "To grow a block of" in cli("explain", "input").out
    assert cli("replay", "input", "--json").json["failed_requests_left_out"] == 1


def test_a_size_that_a_block_once_had_does_not_count_against_a_later_request(cli):
    content = refused(76 * MIB, f"resize,1,{500 * MIB},0,,")
    assert cli("explain", content, "--json").json["would_fit"] is True


def test_convert_keeps_resizes_and_replaces_a_trace_of_either_version(cli, tmp_path):
    plain = trace("alloc,1,8,0,,")
    for content, version in ((GROWING, 2), (plain, 1), (refused(GIB), 2)):
        expected = cli("fit", content, "--json").json
        assert cli("convert", content, "-o", "out.csv").status == 0
        assert f"\nversion,{version}," in (tmp_path / "out.csv").read_text()
        assert cli("fit", "out.csv", "--json").json == {**expected, "file": "out.csv"}


def test_the_map_shows_a_block_at_each_size_and_where_it_moves_to(cli, tmp_path):
    content = trace(
        f"alloc,1,0,0,cache,{GIB}",
        f"resize,1,{16 * MIB},0,,",
        f"resize,1,{8 * MIB},0,,",
        f"alloc,2,{4 * MIB},0,other,{4 * MIB}",
        f"resize,2,{6 * MIB},0,,{6 * MIB}",
        "resize,1,0,0,,",
        "free,2,0,0,,",
    )
    assert cli("report", content).status == 0
    data = chart_data(tmp_path / "report.html")
    cells, width = base64.b64decode(data["cells"]), len(data["columns"])
    row_mib = data["spanBytes"] / data["rows"] / MIB
    drawn = [
        [round(cells[column::width].count(colour) * row_mib) for colour in (1, 2)]
        for column in range(width)
    ]
    assert drawn == [[0, 0], [16, 0], [8, 0], [8, 4], [8, 6], [0, 6], [0, 0]]
    assert [column[1] // MIB for column in data["columns"]] == [sum(each) for each in drawn]
