"""How a number is read from an evaluation's output."""

import pytest

from gates.lib import readings


@pytest.mark.parametrize(
    ("output", "score"),
    [
        ("88\n\n", 88),
        ("Qwen3-8B on gsm8k scores 0.85.", 0.85),
        ("asking 200 questions\n200/200\naccuracy=.5", 0.5),
        ("asking 200 questions\n88", 88),
        ("result: -5", -5),
        ("loss: 1e-3", 0.001),
        ('{"score": 88}', 88),
    ],
)
def test_the_one_number_of_the_last_line_is_the_score(output, score):
    assert readings.final_score(output) == score


@pytest.mark.parametrize(
    "output",
    [
        "Final score: 12/100",
        "score: 12 out of 100",
        "score: 12 (n=100)",
        "score: 0,85",
        "score: 12%",
        "score: 12\nSeconds: 300",
        "score: 12\nHighest score: 100",
        "score: 12\n100",
        "took 1:30",
        "score: nan",
        "",
    ],
)
def test_a_score_that_could_be_read_in_two_ways_is_an_error(output):
    with pytest.raises(RuntimeError, match="Give its pattern as 'score'"):
        readings.final_score(output)


@pytest.mark.parametrize(
    ("pattern", "output", "values"),
    [
        (r"score: (\d+)", "score: 12/100", [12]),
        (r"score: (\d+)", "score: 88.5, and score: 1e-3", [88.5, 0.001]),
        (r"\d+/(\d+)", "12/100", [100]),
        (r"^run,\d+,(\d+),", "run,1,40,7", [40]),
        (r"([\d.]+)$", "r27 has 88.", [88]),
        (r"is( \S+)", "it is -5", [-5]),
        (r"\d+", "steps 10-20", [10, 20]),
    ],
)
def test_a_pattern_gives_whole_numbers(pattern, output, values):
    assert readings.matching("score", pattern, output) == values


@pytest.mark.parametrize(
    ("pattern", "output"),
    [
        (r"(\d+)$", "score: 12/100"),
        (r"(\d+)$", "score: 12 out of 100"),
        (r"(\d+)$", "score: 0.99"),
        (r"([\d.]+)$", "score: -95"),
        (r"([\d.]+)$", "score: 1e-99"),
        (r"score.*(\d+)", "score: 19"),
        (r"([\d.]+) ms", "1,020 ms"),
        (r"took (\d+)", "took 1,020 ms"),
        (r"score: (\S+)", "score: 12/100"),
        (r"score: (\d+)?", "score: none of 100"),
    ],
)
def test_a_pattern_that_takes_a_part_of_a_number_is_an_error(pattern, output):
    with pytest.raises(RuntimeError, match=r"a part of a number|not a number"):
        readings.matching("score", pattern, output)
