"""The stacks of the blocks that were live at the peak, as a tree of bounded size."""

from collections import Counter, defaultdict

from snugfit import _core
from snugfit._analysis.holdings import category_of
from snugfit._core import format_bytes
from snugfit._readers.run_file import RunFile
from snugfit._text import printable

# A narrower box would be too thin to point at.
_SMALLEST_SHARE = 1 / 400
_MOST_BOXES = 3000
_MOST_DEPTH = 64
_LONGEST_LABEL = 160


def flame_graph(run: RunFile) -> list[dict[str, object]]:
    """Callers come first. A box's `parent` is an index, and the root's is -1."""
    if not _core.has_stacks(run.trace):
        return []
    sizes: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for stack, _, kind, size in run.holdings_at_peak:
        sizes[stack][category_of(kind)] += size
    frames = _frames_of(run.trace, list(sizes))
    callees = defaultdict(list)
    for stack in sorted(frames, reverse=True):  # A caller's id is the lower.
        caller = frames[stack][1]
        sizes[caller].update(sizes[stack])
        callees[caller].append(stack)
    peak = sizes[0].total()
    if not frames or not peak:
        return []
    boxes: list[dict[str, object]] = []
    queue = [(0, -1, 0)]
    for index, (stack, parent, depth) in enumerate(queue):
        size = sizes[stack].total()
        boxes.append(
            {
                "label": printable(frames[stack][0][:_LONGEST_LABEL]) if stack else "All",
                "parent": parent,
                "depth": depth,
                "bytes": size,
                "size": f"{format_bytes(size)}, {size / peak:.1%}",
                "category": sizes[stack].most_common(1)[0][0],
            }
        )
        if depth < _MOST_DEPTH and len(queue) < _MOST_BOXES:
            wide = (
                each for each in callees[stack] if sizes[each].total() >= peak * _SMALLEST_SHARE
            )
            queue += [(each, index, depth + 1) for each in wide]
    return boxes


def _frames_of(trace: _core.Trace, stacks: list[int]) -> dict[int, tuple[str, int]]:
    frames: dict[int, tuple[str, int]] = {}
    while stacks:
        stack = stacks.pop()
        if stack and stack not in frames:
            frames[stack] = _core.frame(trace, stack)
            stacks.append(frames[stack][1])
    return frames
