"""Which worker compiles which unit, as the compiler wrapper's share.py describes it."""

from collections.abc import Mapping, Sequence


def divide(times: Mapping[str, Mapping[str, float]], jobs: Sequence[int]) -> list[dict[str, bytes]]:
    """The files `shares/STAGE` for each worker, from the known seconds of each stage's units.

    The longest unit goes to the job that is free first, and so on. A worker's stages take turns,
    so each stage is divided by itself. A unit with no known time is placed by a hash of its name.
    """
    # In turns, so that the longest units, which need most memory, are on different workers.
    slots = [w for turn in range(max(jobs)) for w, count in enumerate(jobs) if turn < count]
    files: list[dict[str, bytes]] = [{} for _ in jobs]
    for stage, units in times.items():
        busy = [0.0] * len(slots)
        rows = ""
        for name, seconds in sorted(units.items(), key=lambda unit: (-unit[1], unit[0])):
            slot = busy.index(min(busy))
            busy[slot] += seconds
            rows += f"{name}\t{slots[slot]}\t{round(seconds)}\n"
        for worker, own in enumerate(files):
            own[f"shares/{stage}"] = f"{worker} {' '.join(map(str, slots))}\n{rows}".encode()
    return files
