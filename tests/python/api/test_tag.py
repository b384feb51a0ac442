import asyncio
import contextvars
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import snugfit


def tag_in_force():
    pool = snugfit.Pool("simulated")
    with pool.allocate(1):
        return pool.snapshot().holders[0].tag


def opened(name):
    """A generator that is suspended inside a block."""

    def labelled():
        with snugfit.tag(name):
            yield

    generator = labelled()
    next(generator)
    return generator


def test_tasks_that_take_turns_keep_their_own_tags():
    async def serve(name):
        with snugfit.tag(name):
            await asyncio.sleep(0)
            inside = tag_in_force()
        return inside, tag_in_force()

    async def main():
        return await asyncio.gather(serve("first"), serve("second"))

    assert asyncio.run(main()) == [("first", ""), ("second", "")]


def test_a_task_keeps_the_tag_that_it_inherited():
    async def child():
        with snugfit.tag("own"), snugfit.tag("inner"):
            inside = tag_in_force()
        return inside, tag_in_force(), await asyncio.to_thread(tag_in_force)

    async def main():
        with snugfit.tag("parent"):
            task = asyncio.create_task(child())
        return *await task, tag_in_force()

    assert asyncio.run(main()) == ("inner", "parent", "parent", "")


def test_a_running_thread_does_not_see_anothers_tag():
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(tag_in_force).result() == ""
        with snugfit.tag("main"):
            assert thread.submit(tag_in_force).result() == ""


def test_a_context_does_not_see_the_tag_of_the_one_that_entered_it():
    with snugfit.tag("outside"):
        assert contextvars.Context().run(tag_in_force) == ""


def test_the_tag_is_found_among_many_context_variables():
    def crowded():
        for number, value in enumerate([(), (1,), "text", contextvars.copy_context()] * 500):
            contextvars.ContextVar(str(number)).set(value)
        with snugfit.tag("mine"):
            return tag_in_force()

    with snugfit.tag("outer"):
        assert contextvars.copy_context().run(crowded) == "mine"


def test_tags_that_end_out_of_order_leave_none_behind():
    first, second = opened("first"), opened("second\udcff")
    first.close()
    assert tag_in_force() == "second\\udcff"
    second.close()
    assert tag_in_force() == ""


def test_a_block_that_ends_in_another_context_ends_in_its_own():
    with snugfit.tag("outer"):
        contextvars.copy_context().run(opened("abandoned").close)
        assert tag_in_force() == "outer"
    assert tag_in_force() == ""


def test_a_line_of_tasks_does_not_pile_up_tags():
    def start_successor(name):
        with snugfit.tag(name):
            return contextvars.copy_context()

    context = contextvars.Context()
    for number in range(100):
        context = context.run(start_successor, f"request {number}")
    assert context.run(tag_in_force) == "request 99"
    assert [len(scopes) for scopes in context.values()] == [2]


def test_a_tag_holds_in_a_late_exit_handler():
    script = """
import atexit

@atexit.register
def after_snugfits_own():
    pool = snugfit.Pool("simulated")
    with snugfit.tag("last"), pool.allocate(1):
        print(pool.snapshot().holders[0].tag)

import snugfit
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("last\n", "")
