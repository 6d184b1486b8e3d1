"""The image serves a model, and the model makes sense."""

import os
import re
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from gates.lib.chat import Reply, Server, excerpt, serving
from gates.lib.probe import Failed, Image, fail_on, measure, measure_in, shell

COLLAPSE = re.compile(r"(\S.{0,19}?)(?:\s*\1){15,}", re.DOTALL)
RULE = re.compile(r"[-=_*#|:─]+")  # A table or heading repeats these on purpose.


def check(
    image: Image,
    command: str = "",
    port: int = 8000,
    model: str = "",
    ready_within: float = 1800,
    answers: dict[str, str] = {"What is 19 x 21? Answer with the number only.": r"\b399\b"},
    max_tokens: int = 2048,
    concurrency: int = 4,
    log_has: list[str] = [],
    log_lacks: list[str] = [],
    evaluation: str = "",
    score: str = r"([0-9]*\.?[0-9]+)\s*\Z",
    at_least: float | None = None,
    numbers: dict[str, str] = {},
) -> str:
    """`answers` holds a pattern for each prompt. `score` and `numbers` find the evaluation's."""
    if not answers or (not evaluation and (numbers or at_least is not None)):
        raise ValueError(
            "'answers' cannot be empty, and 'at_least' and 'numbers' need 'evaluation'"
        )
    with (
        nullcontext(Server(image.server))
        if image.server
        else serving(command, port, ready_within) as server
    ):
        server.log_in(image.api_keys)
        model = model or server.request("/v1/models")["data"][0]["id"]

        def ask(prompt: str) -> tuple[str, Reply]:
            reply = server.ask(prompt, {"model": model, "max_tokens": max_tokens})
            print(f"asked {prompt!r}, got {reply}")
            return prompt, reply

        _judge([ask(prompt) for prompt in answers], answers, "")
        with ThreadPoolExecutor(concurrency) as pool:
            together = list(pool.map(ask, [*answers] * concurrency))
        _judge(together, answers, f"with {concurrency} requests at once, ")
        said = f"{model}: {len(answers)} of {len(answers)} right, alone and {concurrency} at once"
        if evaluation:
            output = _evaluate(server, model, evaluation)
            measure_in(output, numbers)
            if not numbers or at_least is not None:
                said += f"; scored {_score(output, score, at_least):g}"
        fail_on(_log_problems(server.output(), log_has, log_lacks))
    return said


def _judge(replies: list[tuple[str, Reply]], answers: dict[str, str], when: str) -> None:
    """A collapsed reply runs into the token limit too, so that is looked for first."""
    problems = []
    for prompt, reply in replies:
        runs = (found[1] for found in COLLAPSE.finditer(f"{reply.reasoning}\n{reply.content}"))
        if token := next((run for run in runs if not RULE.fullmatch(run.strip())), None):
            problems.append(f"{when}the reply to {prompt!r} collapses into {token!r} repeated")
        elif not reply.cut_off and not re.search(answers[prompt], reply.answer):
            got = reply.answer[-200:]
            problems.append(f"{when}{prompt!r} got {got!r}, which does not match {answers[prompt]}")
    fail_on(dict.fromkeys(problems))
    if cut := next((prompt for prompt, reply in replies if reply.cut_off), None):
        raise RuntimeError(f"the token limit cut off the reply to {cut!r}; raise 'max_tokens'")


def _log_problems(log: str, has: list[str], lacks: list[str]) -> Iterator[str]:
    for pattern in has:
        if not re.search(pattern, log, re.MULTILINE):
            yield f"the server's log has no line that matches {pattern}"
    for pattern in lacks:
        if line := next((line for line in log.splitlines() if re.search(pattern, line)), None):
            yield f"the server's log says: {excerpt(line)}"


def _evaluate(server: Server, model: str, command: str) -> str:
    env = {**os.environ, "OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_MODEL": model}
    env |= {"OPENAI_API_KEY": server.key} if server.key else {}
    done = subprocess.run(shell(command), env=env, stdout=subprocess.PIPE, text=True, check=False)
    print(done.stdout)
    if done.returncode:
        raise RuntimeError(
            f"the evaluation exited with status {done.returncode}, and gave no score"
        )
    return done.stdout


def _score(output: str, pattern: str, at_least: float | None) -> float:
    if not (found := re.search(pattern, output, re.MULTILINE)):
        raise RuntimeError(f"the evaluation gave no score: nothing matches {pattern}")
    measure("score", score := float(found[1]))
    if at_least is not None and score < at_least:
        raise Failed(f"the evaluation scored {score:g}, and {at_least:g} is needed")
    return score
