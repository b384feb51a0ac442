"""Every block of every released manual is run on today's library, or is left out by name."""

import commands
import programs
import pytest
from manual import blocks_of_manual, pages
from paths import MANUALS

RELEASES = sorted(MANUALS.iterdir())

CHECK_OF_LANGUAGE = {
    "c": programs.check_c,
    "cpp": programs.check_cpp,
    "cuda": programs.check_cpp,
    "python": programs.check_python,
}
CHECK_OF_NAME = {
    "c-api/building-against-it.sh": commands.check_pkg_config,
    "command-line/command-line.sh": commands.check_snapshot_commands,
    "cpp/install-or-vendor.cmake": commands.check_cmake_project,
    "frameworks/frameworks.sh": commands.check_snugfit_run,
    "options/options.sh": commands.check_option_string,
    "plugins/writing-a-plug-in.sh": commands.check_plugin,
    "traces/replaying.sh": commands.check_replay_tool,
    "traces/the-format.csv": commands.check_trace_format,
}
LEFT_OUT = {
    # They build or measure snugfit itself.
    "README/snugfit.sh",
    "benchmarks/running-them.sh",
    "benchmarks/targets.sh",
    "cpp/install-or-vendor.sh",
    "frameworks/tensorflow.sh",
    # They are text for people to read: reports, and a synopsis.
    "README/would-my-job-have-fitted.console",
    "command-line/explain.text",
    "frameworks/the-command.text",
    # It calls PyTorch alone.
    "command-line/save-a-snapshot-at-the-moment-of-failure.python",
}


@pytest.mark.parametrize(
    ("block", "release"),
    [
        pytest.param(block, release, id=f"{release.name}/{block.name}")
        for release in RELEASES
        for block in blocks_of_manual(release)
        if block.name not in LEFT_OUT
    ],
)
def test_a_block_still_works(block, release):
    check = CHECK_OF_NAME.get(block.name) or CHECK_OF_LANGUAGE.get(block.language)
    assert check, f"Give {block.name} a check, or a reason to be left out"
    check(block, release)


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_no_block_or_output_is_overlooked(release):
    text = "".join(page.read_text() for page in pages(release))
    fences = [line for line in text.splitlines() if line.lstrip().startswith("```")]
    blocks = blocks_of_manual(release)
    outputs = [block.output for block in blocks if block.output is not None]
    assert blocks
    assert len(outputs) == text.count("It prints:")
    assert 2 * (len(blocks) + len(outputs)) == len(fences)
