import base64
import re
import shutil
from contextlib import contextmanager

from jobs import Job, training
from messages import COMB, bfc_dump
from playwright.sync_api import sync_playwright
from report_data import chart_data
from samples import GIB, MIB, failed_snapshot

HOSTILE = "</script><img src=x onerror=alert(1)><b>$title"


@contextmanager
def in_a_browser(report):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "this test needs Chromium"
    trouble = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1280, "height": 1200}, offline=True)
        page.set_default_timeout(120_000)
        page.on("pageerror", trouble.append)
        page.on("dialog", trouble.append)
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("request", lambda sent: sent.url.startswith("http") and trouble.append(sent.url))
        page.goto(report.as_uri())
        yield page
        assert page.locator("img, b, a").count() == 0
        browser.close()
    assert trouble == []


def test_the_page_draws_offline_and_keeps_names_as_text(cli, tmp_path):
    assert cli("report", failed_snapshot(3 * GIB, GIB, name=HOSTILE)).status == 0
    with in_a_browser(tmp_path / "report.html") as page:
        box = page.locator("#chart .im image").bounding_box()
        assert "fragmentation" in page.inner_text("#verdict")
        assert page.locator("#chart .legendtext").all_text_contents() == [
            "Live",
            "Held by snugfit",
            "Held in the original run",
            "Room at the failure",
            "Failed request",
        ]
        assert HOSTILE in page.inner_text("#holders")
        page.mouse.move(box["x"] + box["width"] * 0.6, box["y"] + box["height"] * 0.8)
        page.locator("#pointed", has_text=HOSTILE).wait_for()


def test_the_page_shows_kinds_leaks_and_a_flame_graph(cli, tmp_path):
    name = "<a href=//x>&lt;%{label}</a><br>"
    job = training(40, steps=1, forward=[name])
    for _ in range(5):
        job.alloc(MIB, HOSTILE)
        job.reading("step")
    job.alloc(GIB, "train.py:5 in main", name, kind="activations")
    assert cli("report", bytes(job)).status == 0
    with in_a_browser(tmp_path / "report.html") as page:
        page.locator("#flame .slicetext").first.wait_for()
        assert len(page.locator("#kinds .legendtext").all()) == 5
        assert "Optimizer state 200.00 MiB" in " ".join(page.inner_text("#categories").split())
        assert HOSTILE in page.inner_text("#leaks") and "at most" in page.inner_text("#advice")
        assert name in page.locator("#flame .slicetext").all_text_contents()
    data = chart_data(tmp_path / "report.html")
    assert [sum(each.values()) for each in data["kinds"]] == [each[1] for each in data["columns"]]
    assert {box["label"]: box["bytes"] for box in data["flame"]}[name] == GIB


def test_a_flame_graph_is_bounded_however_deep_or_wide_the_stacks(cli, tmp_path):
    job = Job()
    job.alloc(GIB, *(f"deep.py:{line} in f" for line in range(20_000)))
    for line in range(20_000):
        job.alloc(4096, f"wide.py:{line} in f")
    cli("report", bytes(job))
    assert len(chart_data(tmp_path / "report.html")["flame"]) == 65


def test_a_bfc_dumps_map_is_its_own_layout(cli, tmp_path):
    assert cli("report", bfc_dump(COMB, 2 * GIB, 8 * GIB).encode()).status == 0
    page = (tmp_path / "report.html").read_text()
    bars = re.findall(r'<rect class="(\w+)" x="([\d.]+)" y="\d+" width="([\d.]+)"', page)
    # A row is 1 GiB, and 1,200 wide.
    assert [(kind, float(left), float(width)) for kind, left, width in bars] == [
        *((kind, 0, 1200) for kind in ["live", "live", "free"] * 2 + ["live"]),
        ("live", 0, 600),
        ("free", 600, 600),
        *[("request", 0, 1200)] * 2,
    ]
    assert "the largest hole is 1.00 GiB" in page and "<script" not in page


def test_the_map_shows_each_block_while_it_lives(cli, tmp_path):
    rows = f"alloc,1,{12 * MIB},0,a\nalloc,2,{4 * MIB},0,b\nfree,1,0,0,\n"
    cli("report", f"op,id,bytes,stream,tag\n{rows}".encode())
    data = chart_data(tmp_path / "report.html")
    cells, quarter = base64.b64decode(data["cells"]), data["rows"] // 4
    assert (data["names"][:2], data["spanBytes"]) == (["a", "b"], 16 * MIB)
    shares = [[cells[column::3].count(name) / quarter for name in (1, 2)] for column in range(3)]
    assert shares == [[3, 0], [3, 1], [0, 1]]


def test_the_map_draws_a_block_in_a_view_over_the_holes_that_it_fills(cli, tmp_path):
    rows = [f"alloc,{number},{4 * MIB},0,old" for number in range(4)]
    rows += ["free,0,0,0,", "free,2,0,0,", f"alloc,4,{8 * MIB},0,new", "free,4,0,0,"]
    rows += [f"held,0,{16 * MIB},0,", "available,0,0,0,", f"failed,5,{GIB},0,"]
    cli("report", "\n".join(["op,id,bytes,stream,tag", *rows, ""]).encode())
    data = chart_data(tmp_path / "report.html")
    assert data["roomBytes"] == data["spanBytes"] == 16 * MIB
    cells, width, names = base64.b64decode(data["cells"]), len(data["columns"]), data["names"]
    quarters = [cells[column::width][:: data["rows"] // 4] for column in (6, 7)]
    assert names[:2] == ["old", "other blocks"]
    assert [list(each) for each in quarters] == [[2, 1, 2, 1], [0, 1, 0, 1]]


def test_a_long_trace_gives_a_page_of_the_same_size_with_its_peak(cli, tmp_path):
    def report(pairs):
        calm = "alloc,1,512,0\nfree,1,0,0\n" * (pairs // 2)
        cli("report", f"op,id,bytes,stream\n{calm}alloc,2,{GIB},0\nfree,2,0,0\n{calm}".encode())
        return (tmp_path / "report.html").stat().st_size

    assert report(5_000) * 1.05 > report(500_000)
    live = [column[1] for column in chart_data(tmp_path / "report.html")["columns"]]
    assert live.count(GIB) == 1
