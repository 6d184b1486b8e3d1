"""Reads numbers from a command's output, and refuses one that could be read in two ways."""

import re

_NUMBER = re.compile(r"(?:(?<![\w.-])[-\N{MINUS SIGN}])?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?")
# What makes a number the second or the first part of something else: 12/100, 1,234 or 1:30.
_PART_BEFORE = re.compile(r"\d([,:_.]|\s*/\s*|\s+(out )?of\s+)\Z")
_PART_AFTER = re.compile(r"[,:_.]\d")
_WORD = re.compile(r"""[^\s=:;()\[\]{}"'|*]+""")
_NAMES_A_SCORE = re.compile(r"(?<![a-z])(scor(e|es|ed)|acc|accuracy)(?![a-z])", re.IGNORECASE)


def matching(name: str, pattern: str, output: str) -> list[float]:
    """Return the number in each match of a pattern, or in the pattern's first group."""
    if not (matches := [*re.finditer(pattern, output, re.MULTILINE)]):
        raise RuntimeError(f"the output has no {name}: nothing matches {pattern}")
    return [_whole_number(name, match) for match in matches]


def _whole_number(name: str, match: re.Match[str]) -> float:
    """Return the whole number, even if the pattern stops early, as `\\d+` does at 88.5."""
    output = match.string
    group = min(match.re.groups, 1)
    text = match[group] or ""
    start = match.start(group) + len(text) - len(text.lstrip().removeprefix("+"))
    line_start = output.rfind("\n", 0, max(start, 0)) + 1
    line = output[line_start:].partition("\n")[0].strip()[-200:]
    number = next((n for n in _NUMBER.finditer(output, line_start) if n.end() > start), None)
    if not (number and _NUMBER.fullmatch(text.strip().removeprefix("+").rstrip("."))):
        raise RuntimeError(f"the {name} is {text!r}, which is not a number, in: {line}")
    # Where the pattern goes on beyond the number, its author has seen what stands there.
    is_open_before = match.start() >= number.start()
    is_open_after = match.end() <= number.end()
    if (
        number.start() != start
        or (is_open_before and _PART_BEFORE.search(output[line_start:start]))
        or (is_open_after and _PART_AFTER.match(output, number.end()))
    ):
        raise RuntimeError(f"the {name} is {text!r}, which is only a part of a number, in: {line}")
    return _value(number[0])


def final_score(output: str) -> float:
    """Return the one number of the last line. It is the score if the gate has no pattern."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    last = lines[-1] if lines else ""
    advice = "Give its pattern as 'score'"
    words = _numeric_words(last)
    if not words:
        raise RuntimeError(f"the evaluation gave no score: its last line has no number. {advice}")
    if len(words) > 1 or not _NUMBER.fullmatch(words[0]):
        raise RuntimeError(f"the score could be read in two ways from {last[-200:]!r}. {advice}")
    others = [line for line in lines[:-1] if _numeric_words(line) not in ([], words)]
    # A last line such as "Seconds: 300" may follow the score.
    if last == words[0] or _NAMES_A_SCORE.search(last):
        others = [line for line in others if _NAMES_A_SCORE.search(line)]
    if others:
        both = f"{others[-1][-200:]!r} or in {last[-200:]!r}"
        raise RuntimeError(f"the score could be in {both}. {advice}")
    return _value(words[0])


def _numeric_words(line: str) -> list[str]:
    """Return the words that start with a number, which a name such as gsm8k does not."""
    words = (word.rstrip(".,").removeprefix("+") for word in _WORD.findall(line))
    return [word for word in words if _NUMBER.match(word)]


def _value(number: str) -> float:
    return float(number.replace("\N{MINUS SIGN}", "-"))
