"""Checks the numbers that a gate has measured against its limits."""

from collections.abc import Iterator, Mapping, Sequence

from imgbuild.image.receipt import State
from imgbuild.recipe.gate import Gate, Limit


def judged(
    gate: Gate,
    summary: str,
    scores: Mapping[str, float],
    ranges: Mapping[str, Sequence[float]],
    baselines: Mapping[str, float],
) -> tuple[State, str]:
    """Return the state and the detail of a gate whose probe has passed, and said `summary`."""
    if outside := list(problems(gate, scores, baselines)):
        return "fail", "\n".join(outside)
    if outside := list(other_readings(gate, ranges, baselines)):
        return "error", "\n".join(outside)
    return "pass", "\n".join(filter(None, [summary, described(gate, scores, baselines)]))


def problems(
    gate: Gate, scores: Mapping[str, float], baselines: Mapping[str, float]
) -> Iterator[str]:
    for number, limit in gate.scores.items():
        if number not in scores:
            yield f"the probe measured no '{number}'"
            continue
        value = scores[number]
        for bound, sign, reason in _bounds(limit, baselines.get(number)):
            if round(sign * (value - bound), 9) < 0:
                needed = f"at {'least' if sign > 0 else 'most'} {bound:g}"
                yield f"{number} is {value:g}, and {needed} is needed{reason}"


def other_readings(
    gate: Gate, ranges: Mapping[str, Sequence[float]], baselines: Mapping[str, float]
) -> Iterator[str]:
    """Yield a problem for each earlier match of a number's pattern that is outside its limits."""
    for number in sorted(gate.scores.keys() & ranges.keys()):
        alone = gate.model_copy(update={"scores": {number: gate.scores[number]}})
        for value in ranges[number]:
            for problem in problems(alone, {number: value}, baselines):
                yield (
                    f"by an earlier match of its pattern, {problem}\n"
                    "-> Make the pattern match only the number that counts."
                )


def _bounds(limit: Limit, baseline: float | None) -> Iterator[tuple[float, int, str]]:
    """Yield each bound, its sign (1 for a lower bound), and where it comes from."""
    for bound, sign in ((limit.at_least, 1), (limit.at_most, -1)):
        if bound is not None:
            yield bound, sign, ""
    for margin, sign, side in ((limit.max_drop, 1, "below"), (limit.max_rise, -1, "above")):
        if margin and baseline is not None:
            amount = float(margin.rstrip("% ")) * (abs(baseline) / 100 if "%" in margin else 1)
            yield (
                baseline - sign * amount,
                sign,
                f": {margin} {side} the {baseline:g} of {limit.baseline}",
            )


def described(gate: Gate, scores: Mapping[str, float], baselines: Mapping[str, float]) -> str:
    def compared(number: str) -> str:
        if not (baseline := number in gate.scores and gate.scores[number].baseline):
            return ""
        known = f"{baselines[number]:g}" if number in baselines else "not measured before"
        return f" ({baseline}: {known})"

    return ", ".join(f"{number} {value:g}{compared(number)}" for number, value in scores.items())
