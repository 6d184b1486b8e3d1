"""Changes to real vLLM, each to a new image, and that to a node. Needs a rehearsal."""

import os
import re
from dataclasses import replace

from benchmarks.measure import RUNS, Run, imgbuild, new_engine, repeated, report, run, save_and_load
from benchmarks.rehearsal import MODEL, TAG, Bench, bench_with_server


def rebuild() -> None:
    with bench_with_server() as bench:
        bench.baseline()  # It fills the baseline's own compiler cache, and is not timed.
        patched = []
        bumped = []
        compiled = []
        hits = []
        python_baseline = []
        kernel_baseline = []
        for _ in range(RUNS):
            bench.patch()
            patched.append(bench.build())
            bench.commit(MODEL, "# {}\n")
            bumped.append(bench.build())
            python_baseline.append(bench.baseline())
            bench.commit(bench.kernel, "int changed_{} = 1;\n")
            compiled.append(bench.build())
            hits.append(_cache_hits(bench, compiled[-1][0]))
            kernel_baseline.append(bench.baseline())
        for case, ours, theirs in (
            ("A patch to one model file", patched, python_baseline),
            ("A bump that changes only Python", bumped, python_baseline),
            ("One `.cu` file changed", compiled, kernel_baseline),
        ):
            note = f"new layers: {max(size for _, size in ours):.1f} MB"
            report(case, [built for built, _ in ours], theirs, note)
        report("All cache hits of that compile", [timed for timed, _ in hits], note=hits[-1][1])
        report("`--help`", repeated(lambda: imgbuild("--help")))
        _trial(bench)
        _through_the_gates(bench, python_baseline)
        _unchanged(bench, "")
        bench.add_dependencies(repositories=7, files=6715)
        bench.command("build")
        _unchanged(bench, ", with 47,000 more files of dependencies")


def _unchanged(bench: Bench, case: str) -> None:
    """The first run after a change still reads every input, and is reported apart."""
    first = f"the first after a change: {bench.command('build').seconds:.1f} s"
    report(
        f"Nothing changed, to the tag{case}", repeated(lambda: bench.command("build")), note=first
    )
    report(f"`check`{case}", repeated(lambda: bench.command("check")))


def _cache_hits(bench: Bench, build: Run) -> tuple[Run, str]:
    """The hits' times, each from the wrapper's start to its end, summed and divided by the jobs."""
    units, jobs = bench.cache_hits()
    seconds = sum(unit["seconds"] for unit in units)
    cpu = sum(unit["cpu_seconds"] for unit in units)
    note = f"{len(units)} hits on {jobs} jobs: {seconds:.1f} s in sum, {cpu:.1f} s of CPU"
    return replace(build, seconds=seconds / jobs), note


def _trial(bench: Bench) -> None:
    """Each side makes an edit of its own, so that neither finds the other's layer."""
    patched = []
    tried = []
    for _ in range(RUNS):
        bench.patch()
        patched.append(bench.command("build"))
        bench.patches = []
        with (bench.vllm.path / MODEL).open("a") as file:
            file.write(f"# {os.urandom(8).hex()}\n")
        tried.append(bench.command("try", f"--source=vllm={bench.vllm.path}"))
        bench.vllm.git("checkout", MODEL)
    report("`try --source` after a one-line edit, against a build with a patch", tried, patched)


def _through_the_gates(bench: Bench, baselines: list[Run]) -> None:
    """The baseline's image lacks vLLM's requirements, so its import is timed in ours."""
    bench.gated = True
    bench.command("build")
    ours = []
    theirs = []
    for baseline in baselines:
        bench.patch()
        ours.append(bench.command("build"))
        imported = run(
            "docker", "run", "--rm", "--network=none", TAG, "python", "-c", "import vllm"
        )
        theirs.append(replace(baseline, seconds=baseline.seconds + imported.seconds))
    note = f"the import alone: {imported.seconds:.1f} s"
    report("A patch, to the end of the gates that need no GPU", ours, theirs, note)


def sync() -> None:
    with new_engine() as node, bench_with_server() as bench:
        save_and_load(TAG, node)
        ours = []
        theirs = []
        for _ in range(RUNS):
            bench.commit(MODEL, "# {}\n")
            bench.command("build")
            ours.append(bench.command("sync", "--to", node))
            bench.commit(MODEL, "# {}\n")
            bench.command("build")
            theirs.append(save_and_load(TAG, node))
    sent = re.findall(r"sent .*", ours[-1].out)[0]
    report("`sync` after a bump of Python", ours, theirs, sent)
