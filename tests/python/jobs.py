"""Traces of made-up jobs, with stacks, kinds and steps."""

from samples import MIB


class Job:
    def __init__(self):
        self.rows = ["op,id,bytes,stream,tag,call_stack,block_kind"]
        self._frames = {}

    def alloc(self, size, *stack, kind="", tag=None, op="alloc"):
        """The stack is outermost first."""
        caller = 0
        for text in stack:
            if (caller, text) not in self._frames:
                self._frames[caller, text] = len(self._frames) + 1
                self.rows.append(f"frame,{len(self._frames)},,,{text},{caller},")
            caller = self._frames[caller, text]
        tag = (stack[0] if stack else "") if tag is None else tag
        self.rows.append(f"{op},{len(self.rows)},{size},0,{tag},{caller},{kind}")
        return len(self.rows) - 1

    def free(self, *blocks):
        self.rows += [f"free,{block},,0,,," for block in blocks]

    def reading(self, op, size=0):
        self.rows.append(f"{op},0,{size},0,,,")

    def __bytes__(self):
        return "\n".join([*self.rows, ""]).encode()


def training(batch, *, steps=3, weights=100 * MIB, script="train.py", forward=()):
    """The peak is 5 x weights in the optimizer, or 3 x weights and 15 MiB a sample in the loss."""
    job = Job()
    job.alloc(weights, f"{script}:1 in main", kind="parameters")
    for step in range(steps):
        model = f"{script}:5 in main", *forward
        saved = job.alloc(batch * 10 * MIB, *model, kind="activations")
        job.free(job.alloc(batch * 5 * MIB, *model, "backward", kind="backward"), saved)
        gradients = job.alloc(weights, *model, "backward", kind="gradients")
        update = f"{script}:6 in main", "optimizer step"
        if step == 0:
            job.alloc(2 * weights, *update, kind="optimizer")
        job.free(job.alloc(weights, *update, kind="update"))
        job.reading("step")
        job.free(gradients)
    return job
