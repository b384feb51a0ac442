from launch import HERE, code, hooked_tests, run, snugfit_run


def with_cupy(stand_in_gpus, program):
    start = f"import sys; sys.path.insert(0, {str(HERE / 'hooked')!r}); import cupy_stand_in, cupy"
    *python, text = code(program)
    return [*python, f"{start}\n{text}"], {"env": stand_in_gpus}


def test_cupy_on_the_stand_in(stand_in_gpus):
    summary = hooked_tests("cupy", env=stand_in_gpus).stderr
    assert "    cupy: peak live " in summary
    assert "is not on snugfit" not in summary


def test_a_guarded_and_traced_capture_and_what_is_left_at_exit(stand_in_gpus, tmp_path):
    program = """
        stream = cupy.cuda.Stream(non_blocking=True)
        older = cupy.empty(12345, "u1")
        with stream:
            stream.begin_capture()
            del older
            cupy.empty(1000)
            kept = [cupy.empty(1000), stream.end_capture()]
        kept.append(kept)
        assert not cupy_stand_in.failures
    """
    command, options = with_cupy(stand_in_gpus, program)
    summary = snugfit_run("--guard", "--trace", tmp_path / "run.csv", *command, **options).stderr
    assert summary.count("snugfit: ") == 1
    assert "cupy: peak live 12.06 KiB, 3 allocations" in summary
    assert ",12345," in (tmp_path / "run.cuda-0.csv").read_text()


def test_a_process_may_end_in_a_capture(stand_in_gpus):
    program = "stream = cupy.cuda.Stream().use(); stream.begin_capture(); kept = cupy.empty(9)"
    command, options = with_cupy(stand_in_gpus, program)
    assert snugfit_run(*command, **options).stderr.count("snugfit: ") == 1


def test_a_programs_own_allocator_wins_and_is_named(stand_in_gpus):
    program = """
        cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)
        print("chosen", file=sys.stderr)
        cupy.cuda.set_allocator(allocator=None)
        assert cupy.cuda.get_allocator() != cupy.get_default_memory_pool().malloc
    """
    command, options = with_cupy(stand_in_gpus, program)
    lines = snugfit_run(*command, **options).stderr.splitlines()
    note = (
        "snugfit: some memory of cupy is not on snugfit: the program sets an allocator of its own"
    )
    assert [*lines[:2], lines[-1]] == ["chosen", note, note]


def test_install_starts_no_driver_and_replaces_no_other_allocator():
    program = """
        import cupy, pytest, snugfit
        default = cupy.cuda.get_allocator()
        cupy.cuda.set_allocator(cupy.cuda.malloc_managed)
        with pytest.raises(snugfit.hooks.HookError, match="another allocator"):
            snugfit.cupy.install()
        cupy.cuda.set_allocator(default)
        snugfit.cupy.install(limit="1GiB")
        assert cupy.cuda.get_allocator() != default
    """
    assert run(*code(program)).stderr == ""
