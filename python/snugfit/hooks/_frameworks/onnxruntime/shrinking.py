"""A run fails if it is to shrink what is no arena, and the pool gives idle memory back by itself.

So a request to shrink is held back until a run shows which kind of session it is for. To change an
entry once it is set would log a warning each time.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

_KEY = "memory.enable_memory_arena_shrinkage"


def leave_the_pool_out(ort: Any, is_on_the_pool: Callable[[Any], bool]) -> None:
    options_class, sessions = ort.RunOptions, ort.InferenceSession
    plain_add, plain_get = options_class.add_run_config_entry, options_class.get_run_config_entry
    wanted = weakref.WeakKeyDictionary[Any, str]()
    given = weakref.WeakKeyDictionary[Any, str]()

    def add(self: Any, key: str | bytes, value: str | bytes) -> None:
        if key in (_KEY, _KEY.encode()):
            wanted[self] = value.decode() if isinstance(value, bytes) else value
        else:
            plain_add(self, key, value)

    def get(self: Any, key: str) -> str:
        return wanted[self] if key == _KEY and self in wanted else str(plain_get(self, key))

    def give(options: Any, session: Any) -> None:
        arenas = wanted[options].split(";")
        if is_on_the_pool(session):
            arenas = [each for each in arenas if each.partition(":")[0] != "cpu"]
        if (value := ";".join(arenas)) != given.get(options, ""):
            plain_add(options, _KEY, value)
            given[options] = value

    def giving(plain_run: Any) -> Any:
        @functools.wraps(plain_run)
        def run(self: Any, *arguments: Any, **named: Any) -> Any:
            for each in (*arguments, *named.values()) if wanted else ():
                if isinstance(each, options_class) and each in wanted:
                    give(each, self)
            return plain_run(self, *arguments, **named)

        return run

    options_class.add_run_config_entry, options_class.get_run_config_entry = add, get
    for name in (name for name in dir(sessions) if name.startswith("run")):
        setattr(sessions, name, giving(getattr(sessions, name)))
