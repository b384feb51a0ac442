"""What `snugfit run --trace` finds out about an unchanged script."""

import json
import signal

import pytest
from launch import PROGRAMS, SNUGFIT, code, run, snugfit_run

JOB = PROGRAMS / "holders.py"
MIB = 1 << 20


def line(mark):
    (number,) = (n for n, text in enumerate(JOB.read_text().split("\n"), 1) if f"# {mark}" in text)
    return f"holders.py:{number} in "


@pytest.fixture
def traced(tmp_path):
    def trace(*words, name="run.csv", read=None, **options):
        printed = snugfit_run("--trace", name, *words, cwd=tmp_path, **options).stdout
        answer = json.loads(run(*SNUGFIT, "explain", read or name, "--json", cwd=tmp_path).stdout)
        text = (tmp_path / (read or name)).read_text()
        return answer | {"printed": printed and json.loads(printed), "text": text}

    return trace


def test_a_steady_job_has_its_true_kinds_and_no_leak(traced, torch_release):
    answer = traced(JOB, 40, env=torch_release)
    assert answer["printed"].items() <= answer["categories"].items()
    assert answer["categories"]["activations"] >= 40 * 32 * 2048 * 4
    assert (answer["steps"], answer["steps_from"], answer["leaks"]) == (6, "optimizer", [])
    tags = [holder["tag"] for holder in answer["holders"]]
    assert f"{line('forward')}block (Net.narrow, backward)" in tags
    assert any("checkpointing" in item for item in answer["advice"])
    assert str(JOB.parent) not in answer["text"]


def test_mapped_weights_gradients_and_a_leak_are_found(traced):
    answer = traced(JOB, 1, "mapped", "leak")
    weights = answer["printed"]["parameters"]
    assert answer["mapped_parameter_bytes"] == answer["categories"]["parameters"] == weights
    assert 0 < answer["categories"]["gradients"] <= weights
    assert answer["leaks"][0]["tag"] == f"{line('forward')}block"
    assert answer["leaks"][0]["bytes_per_step"] == 32 * 2048 * 4


def test_compiling_and_checkpointing_are_seen_through(traced):
    answer = traced(JOB, 40, "compiled")
    assert answer["printed"].items() <= answer["categories"].items()
    assert (answer["steps"], answer["leaks"]) == (6, [])
    assert answer["categories"]["activations"] >= 40 * 32 * 2048 * 4
    advice = " ".join(traced(JOB, 40, "checkpoint")["advice"])
    assert "smaller batch" in advice and "checkpointing" not in advice


def test_the_batch_from_two_small_runs_is_the_one_that_fits(traced, tmp_path):
    for batch in (2, 4):
        traced(JOB, batch, name=f"b{batch}.csv")
    words = "fit", "b2.csv", "b4.csv", "--batch", "2,4", "--capacity", "100MiB", "--json"
    largest = json.loads(run(*SNUGFIT, *words, cwd=tmp_path).stdout)["largest_batch"]
    assert largest > 40
    snugfit_run("--limit", "100MiB", JOB, int(largest * 0.95))
    said = snugfit_run("--limit", "100MiB", JOB, int(largest * 1.05), status=1).stderr
    assert "Asked for at: holders.py:" in said and "snugfit run --trace" in said
    failure = json.loads(run(*SNUGFIT, "explain", "-", "--json", input=said).stdout)["failure"]
    assert failure["tag"].startswith("holders.py:")


def test_a_job_that_dies_in_its_first_update_has_its_kinds(traced):
    program = """
        import torch
        model = torch.nn.Linear(2048, 2048, bias=False)
        optimizer = torch.optim.Adam(model.parameters())
        model(torch.ones(2048)).sum().backward()
        optimizer.step()
        """
    kinds = traced("--limit", "60MiB", *code(program), status=1)["categories"]
    assert [kinds[each] // MIB for each in ("parameters", "gradients", "optimizer")] == [16] * 3


def test_a_model_that_is_too_large_to_build_is_all_parameters(traced):
    program = "import torch; [torch.nn.Linear(2048, 2048, bias=False) for _ in range(9)]"
    answer = traced("--limit", "100MiB", *code(program), status=1)
    assert (answer["categories"]["parameters"], answer["leaks"]) == (96 * MIB, [])


def test_odd_classes_neither_fail_the_job_nor_spoil_its_steps(traced):
    program = """
        import dataclasses, signal, torch
        weight = torch.ones(1 << 20, requires_grad=True)
        weight.sum().backward()
        @dataclasses.dataclass
        class Unhashable(torch.nn.Module):
            def __post_init__(self):
                super().__init__()
                self.inner = torch.nn.Linear(8, 8)
            def forward(self, x):
                return self.inner(x)
        class Derived(torch.optim.SGD):
            def step(self):
                super().step()
                self.scratch = torch.ones(8)
        class Hostile(dict):
            def values(self):
                return act()
        def on_alarm(*_):
            raise TimeoutError
        model = Unhashable()
        torch.optim.SGD(model.inner.parameters())
        optimizer = Derived(model.inner.parameters())
        optimizer.state["odd"], act = Hostile(), lambda: 1 / 0
        for _ in range(5):
            model(torch.ones(8)).sum().backward()
            optimizer.step()
        signal.signal(signal.SIGALRM, on_alarm)
        act = lambda: signal.raise_signal(signal.SIGALRM)
        try:
            optimizer.step()
        except TimeoutError:
            print("true")
        act = list
        """
    answer = traced(*code(program))
    assert (answer["printed"], answer["steps"]) == (True, 5)
    assert answer["categories"]["gradients"] >= 4 * MIB and "Unhashable.inner" in answer["text"]


def test_threads_forks_and_code_that_comes_and_goes_keep_their_own_lines(traced):
    program = """
        import os, signal, threading, numpy, torch, snugfit
        kept = []
        torch.empty(1)  # PyTorch's own first call does not survive a fork.
        def work(number):
            for line in range(1, 60):
                source = "\\n" * (line - 1) + f"kept.append(torch.empty({number * 1000 + line}))"
                exec(compile(source, f"/somewhere/made{number}.py", "exec"))
        threads = [threading.Thread(target=work, args=[number]) for number in range(1, 5)]
        for thread in threads:
            thread.start()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            torch.ones(9, requires_grad=True).sum().backward()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        for thread in threads:
            thread.join()
        kept.append(numpy.empty(1 << 20))
        with snugfit.tag("mine"):
            kept.append(torch.empty(1 << 20))
        """
    answer = traced(*code(program))
    assert [each["tag"] for each in answer["holders"][:2]] == ["<string>:19 in <module>", "mine"]
    rows = [row.split(",") for row in answer["text"].split("\n") if row.startswith("alloc")]
    made = {int(row[2]) // 4: row[5] for row in rows if row[5].startswith("made")}
    assert len(made) == 4 * 59
    assert all(tag == f"made{n // 1000}.py:{n % 1000} in <module>" for n, tag in made.items())


def test_a_child_forked_while_threads_start_can_run_operators(tmp_path):
    program = """
        import os, signal, threading, torch
        def run_a_thread():
            thread = threading.Thread(target=torch.empty, args=[5])
            thread.start()
            thread.join()
        def start_threads():
            while not done:
                run_a_thread()
        run_a_thread()
        done = status = 0
        for _ in range(3):
            threading.Thread(target=start_threads).start()
        for _ in range(150):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                run_a_thread()
                os.kill(os.getpid(), signal.SIGKILL)  # Quicker than its last acts.
            if (status := os.waitpid(child, 0)[1]) != signal.SIGKILL:
                break
        done = True
        print(status)
        """
    result = snugfit_run("--trace", "run.csv", *code(program), cwd=tmp_path)
    assert int(result.stdout) == signal.SIGKILL, result.stderr


def test_a_gpus_trace_has_lines_kinds_and_steps(traced, stand_in_gpus):
    program = """
        import torch
        class Idle(torch.optim.Optimizer):  # The stand-in runs no kernels.
            def step(self):
                self.state[weight].setdefault("sum", torch.empty(1 << 19, device="cuda"))
        weight = torch.nn.Parameter(torch.empty(1 << 20, device="cuda"))
        optimizer, kept = Idle([weight], {}), []
        for _ in range(5):
            kept.append(torch.empty(1 << 18, device="cuda"))
            optimizer.step()
        """
    answer = traced(*code(program), read="run.cuda-0.csv", env=stand_in_gpus)
    kinds = answer["categories"]
    assert (kinds["parameters"], kinds["optimizer"], answer["steps"]) == (4 * MIB, 2 * MIB, 5)
    assert [(each["tag"], each["bytes_per_step"]) for each in answer["leaks"]] == [
        ("<string>:9 in <module>", MIB)
    ]
