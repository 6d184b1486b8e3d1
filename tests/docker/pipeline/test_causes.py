"""An error names its true cause, and no failure passes for something else."""

import os

import pytest

from imgbuild.engine import diagnosis
from support import engines

FAILED = 'process "/bin/sh -c make" did not complete successfully: exit code: 2'


def test_a_compile_error_that_speaks_of_memory_or_disk_is_a_compile_error(ws, docker, commands):
    words = "bad_alloc, out of memory, Killed, Cannot connect to the Docker daemon"
    commands(f"echo '#error {words}: No space left on device' >a.c", "gcc -c a.c")
    ran = ws.build("--jobs", "2", code=4)
    assert "a.c:1:2: error: #error bad_alloc" in ran.json["error"]
    assert "going on" not in ran.err


@pytest.mark.parametrize(
    "line",
    [
        "c++: fatal error: Killed signal terminated program cc1plus",
        "g++: internal compiler error: Killed (program cc1plus)",
        "nvcc error   : 'cicc' died due to signal 9 (Kill signal)",
        "Killed",
        "/in/run.sh: line 2:    14 Killed                  sh -c 'kill -9 $$'",
        "FAILED: [code=137] a.o",
        "make[2]: *** [Makefile:3: a.o] Error 137",
        "collect2: fatal error: ld terminated with signal 9 [Killed]",
        "cc1plus: out of memory allocating 65536 bytes after a total of 1 bytes",
        "virtual memory exhausted: Cannot allocate memory",
        "terminate called after throwing an instance of 'std::bad_alloc'",
        "Catastrophic error: out of memory",
        "ptxas fatal   : Memory allocation failure",
        "  process didn't exit successfully: `rustc a.rs` (signal: 9, SIGKILL: kill)",
    ],
)
def test_a_tool_that_reports_its_own_end_ran_out_of_memory(line):
    assert diagnosis.ran_out_of_memory(FAILED, [line])


@pytest.mark.parametrize(
    "line",
    [
        "a.cc:3:9: error: 'bad_alloc' is not a member of 'std'",
        'a.cu(12): error: namespace "std" has no member "bad_alloc"',
        '   12 |   puts("error: out of memory");',
        '      TORCH_CHECK(ok, "CUDA out of memory");',
        "a.c:4:1: error: 'SIGKILL' undeclared",
        "a.c:(.text+0x5): undefined reference to `std::__throw_bad_alloc()'",
        "/usr/include/c++/12/new:55:9: note: 'std::bad_alloc' declared here",
        "make: *** [Makefile:137: all] Error 1",
    ],
)
def test_a_line_that_only_mentions_memory_did_not(line):
    assert not diagnosis.ran_out_of_memory(FAILED, [line])


def test_a_step_that_fills_the_disk_is_known_by_the_systems_message():
    full = "a.c:9:1: fatal error: error writing to /tmp/cc.s: No space left on device"
    assert diagnosis.filled_the_disk(FAILED, [full])
    assert not diagnosis.filled_the_disk(FAILED, ['    puts("a: No space left on device");'])


@pytest.fixture
def small_disk(as_root, tmp_path, stack):
    return stack.enter_context(engines.in_memory(tmp_path / "small", "3m"))


def leave_room(disk, room):
    free = os.statvfs(disk)
    (disk / "filler").write_bytes(bytes(free.f_bavail * free.f_frsize - room))


@pytest.mark.parametrize("files", [1, 200], ids=["loose objects", "a pack"])
def test_a_full_store_is_named_while_locking(ws, repo, git_server, small_disk, monkeypatch, files):
    monkeypatch.setenv("IMGBUILD_STORE", str(small_disk / "store"))
    source = repo("app", {f"f{n}": os.urandom(1_000_000 // files) for n in range(files)})
    ws.release(sources={"app": source.pin() | {"url": f"http://{git_server.address}/app"}})
    leave_room(small_disk, 400_000)
    said = ws.run("lock", "r1", code=3).text
    assert f"the disk of the store {small_disk}/store is full" in said
    assert "network" not in said


@pytest.mark.parametrize("step", ["packing", "writing", "checking", "loading"])
def test_a_full_disk_is_named_while_bundling(ws, repo, small_disk, tmp_path, monkeypatch, step):
    ws.release(sources={"app": repo("app", {"big": os.urandom(1_000_000)}).pin()})
    if step == "packing":
        monkeypatch.setenv("IMGBUILD_STORE", str(small_disk / "store"))
    path = (small_disk if step == "writing" else tmp_path) / "r1.tar"
    make = ("bundle", "r1", "-o", path)
    ws.run("lock", "r1")
    if loads := step in ("checking", "loading"):
        ws.run(*make)
        monkeypatch.setenv("IMGBUILD_STORE", str(small_disk / "store"))
    leave_room(small_disk, 1_400_000 if step == "loading" else 400_000)
    said = ws.run(*(("bundle", "--load", path) if loads else make), code=3).text
    assert "is full" in said
    assert "damaged" not in said


@pytest.mark.root
def test_gc_names_what_it_could_not_remove(ws, tmp_path, stack):
    ws.run("gc")
    stuck = tmp_path / "store/scratch/imgbuild-scratch-stuck"
    (tmp_path / "store/scratch/imgbuild-scratch-loose").mkdir(parents=True)
    stack.enter_context(engines.in_memory(stuck, "1m"))
    ran = ws.run("gc", "--json", code=3)
    assert [item["name"] for item in ran.json["garbage"]] == ["scratch/imgbuild-scratch-loose"]
    assert "Device or resource busy" in ran.about("scratch/imgbuild-scratch-stuck")
