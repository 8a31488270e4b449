"""The disk cache saves compilations, and whatever state it is in, it changes no result."""

import ctypes
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import tcomp
from tcomp.cli import main
from tcomp.runtime import cache, host, llvm


def routine(number):
    return f"define i64 @answer() {{ ret i64 {number} }}"


def answer(number):
    code = llvm.LoadedCode(cache.object_code(routine(number), host.target()), host.target())
    return ctypes.CFUNCTYPE(ctypes.c_int64)(code.address("answer"))()


def python(script):
    return subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True).stdout


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TCOMP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TCOMP_NO_CACHE", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def compiled(monkeypatch):
    """The texts that reach LLVM."""
    texts, compile = [], llvm.object_code
    monkeypatch.setattr(llvm, "object_code", lambda text, target: texts.append(text) or compile(text, target))
    return texts


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_warm_decomposition_compiles_nothing():
    """A child fills the cache. Forking it saves importing everything twice."""
    script = """if True:
        import os
        from tcomp import SparseTensor, cp_als
        from tcomp.runtime import llvm

        if os.fork():
            os.wait()
            del llvm._optimised
        print(cp_als(SparseTensor([[0, 1, 2], [0, 1, 1]], [1.0, 2, 3], (3, 2)), 1, seed=1, max_iters=2).fit)
    """
    cold, warm = python(script).split()
    assert warm == cold


def test_kernels_that_differ_only_in_names_are_compiled_once(compiled):
    walk = "\n".join(f"x{step + 1}(i{step}) = A(i{step},j{step}) * x{step}(j{step})" for step in range(12))
    turn = np.roll(np.eye(13, dtype="int16"), 1, axis=0)
    operands = {"A": tcomp.SparseTensor.from_dense(turn), "x0": np.arange(13, dtype="int16")}
    found = tcomp.compile(walk, operands, formats={f"x{step + 1}": "dense" for step in range(12)})()
    assert found["x12"].tolist() == np.roll(np.arange(13), 12).tolist()
    assert sum("tcomp_kernel" in text for text in compiled) == 1


def test_the_key_covers_the_code_the_target_and_llvm(compiled, monkeypatch):
    assert [answer(1), answer(2), answer(1)] == [1, 2, 1]
    assert len(compiled) == 2
    cache.object_code(routine(1), replace(host.target(), features=""))
    monkeypatch.setattr(llvm, "IDENTITY", "another release")
    assert answer(1) == 1
    assert len(compiled) == len(cache.entries()) == 4


@pytest.mark.parametrize(
    "damage",
    [lambda own, _: b"", lambda own, _: own[:-9], lambda own, _: own[:99] + b"?" + own[100:], lambda _, other: other],
    ids=["emptied", "cut short", "one byte changed", "another entry"],
)
def test_a_damaged_entry_is_replaced(damage, compiled):
    answer(1)
    (own,) = cache.entries()
    answer(2)
    (other,) = cache.entries().keys() - {own}
    own.write_bytes(damage(own.read_bytes(), other.read_bytes()))
    assert [answer(1), answer(1)] == [1, 1]
    assert len(compiled) == 3


def test_a_cache_that_cannot_be_made_is_harmless(folder):
    folder.write_text("a file in the way")
    assert answer(3) == 3
    assert folder.read_text() == "a file in the way"


def test_a_read_only_cache_is_still_read(compiled, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    answer(1)
    for change in ("mkdir", "utime", "replace"):  # permissions would not stop root
        monkeypatch.setattr(os, change, refuse)
    assert [answer(1), answer(2)] == [1, 2]
    assert compiled == [routine(1), routine(2)]


def test_the_size_is_bounded_and_what_is_in_use_stays(compiled, monkeypatch):
    monkeypatch.setattr(llvm, "object_code", lambda text, _: compiled.append(text) or text.encode())
    monkeypatch.setattr(cache, "_SUBFOLDER_BYTES", 2 * 4096)
    for number in range(1, 700):
        for text in ("in use", str(number)):
            assert cache.object_code(text, host.target()) == text.encode()
    assert sum(cache.entries().values()) <= 256 * 2 * 4096 < len(compiled) * 4096
    assert compiled.count("in use") == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_many_processes_start_at_once():
    script = """if True:
        import multiprocessing
        from tcomp.runtime import cache, host, llvm

        def fill(_):
            return [cache.object_code(str(number), target) for number in range(40)]

        llvm.object_code, target = lambda text, _: text.encode() * 10_000, host.target()
        with multiprocessing.get_context("fork").Pool(8) as pool:
            assert pool.map(fill, range(8), 1) == [[b"%d" % number * 10_000 for number in range(40)]] * 8
    """
    python(script)
    assert len(cache.entries()) == 40


def test_it_can_be_turned_off(folder, compiled, monkeypatch):
    monkeypatch.setenv("TCOMP_NO_CACHE", "1")
    assert [answer(1), answer(1)] == [1, 1]
    assert len(compiled) == 2 and not folder.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="the variable is Linux's")
def test_its_usual_place_is_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("TCOMP_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.folder() == tmp_path / "tcomp"


def test_clearing_deletes_only_kernels(folder, capsys):
    answer(1)
    (entry,) = cache.entries()
    (notes := entry.with_name("notes.txt")).write_text("mine")
    assert main(["cache"]) == 0
    assert f"folder {folder} state on kernels 1 " in " ".join(capsys.readouterr().out.split())
    assert main(["cache", "--clear"]) == 0
    assert not entry.exists() and notes.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on where Linux puts mappings")
def test_code_loads_beside_an_array_of_many_gigabytes():
    """One free page is left above the array, so a loader that maps each section by itself splits them."""
    script = """if True:
        import ctypes, mmap
        from tcomp.runtime import host, llvm

        def start(memory):
            return ctypes.addressof(ctypes.c_char.from_buffer(memory))

        text = '''declare double @cbrt(double)
            define double @f(double %x) {
              %y = call double @cbrt(double %x)
              %z = fmul double %y, 2.5
              ret double %z
            }'''
        code = llvm.object_code(text, host.target())
        array, pages = mmap.mmap(-1, 5 << 30), [mmap.mmap(-1, 1)]
        while start(pages[-1]) > start(array):
            pages.append(mmap.mmap(-1, 1))
        pages[0].close()
        loaded = llvm.LoadedCode(code, host.target())
        print(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(loaded.address("f"))(8))
    """
    assert float(python(script)) == 5
