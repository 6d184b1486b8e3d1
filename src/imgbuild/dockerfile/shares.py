"""Divides the units of a compile among workers, as the compiler wrapper's share.py reads it."""

from collections.abc import Mapping, Sequence


def divide(times: Mapping[str, Mapping[str, float]], jobs: Sequence[int]) -> list[dict[str, bytes]]:
    """Return the files `shares/STAGE` for each worker.

    `times` has the known seconds of each stage's units, and `jobs` each worker's number of jobs.
    The longest unit goes to the job that is free first, and so on. A worker's stages take turns, so
    each stage is divided by itself. share.py places a unit with no known time by a hash of its
    name.
    """
    # One slot for each job. Workers alternate, so that the longest units, which need most memory,
    # go to different workers.
    slots = [w for turn in range(max(jobs)) for w, count in enumerate(jobs) if turn < count]
    files: list[dict[str, bytes]] = [{} for _ in jobs]
    for stage, units in times.items():
        busy = [0.0] * len(slots)
        rows = ""
        for name, seconds in sorted(units.items(), key=lambda unit: (-unit[1], unit[0])):
            slot = busy.index(min(busy))
            busy[slot] += seconds
            rows += f"{name}\t{slots[slot]}\t{round(seconds)}\n"
        for worker, worker_files in enumerate(files):
            header = f"{worker} {' '.join(map(str, slots))}\n"
            worker_files[f"shares/{stage}"] = (header + rows).encode()
    return files
