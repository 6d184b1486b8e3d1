"""The image serves a model, and the model makes sense."""

import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from gates.lib import host, readings
from gates.lib.chat import Reply, Server, excerpt, serving
from gates.lib.output import MAX_SEARCHED, run_logged
from gates.lib.probe import Image, fail_on, measure, measure_in, shell
from imgbuild.gating.messages import EvaluationRequest

COLLAPSE = re.compile(r"(\S.{0,19}?)(?:\s*\1){15,}", re.DOTALL)
RULE = re.compile(r"[-=_*#|:─]+")  # A table or heading repeats these on purpose.
ANSWERS = {"What is 19 x 21? Answer with the number only.": r"(?<![\w.,-])399(?!\w|,\d|\.0*[1-9])"}


def check(
    image: Image,
    command: str = "",
    port: int = 8000,
    model: str = "",
    ready_within: float = 1800,
    answers: dict[str, str] = ANSWERS,
    max_tokens: int = 2048,
    concurrency: int = 4,
    log_has: list[str] = [],
    log_lacks: list[str] = [],
    evaluation: str = "",
    score: str = "",
    numbers: dict[str, str] = {},
    answer_in_reasoning: bool = False,
) -> str:
    """`answers` holds a pattern for each prompt. `score` and `numbers` read the evaluation."""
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
            if answer_in_reasoning and not reply.content:
                reply = reply._replace(content=reply.reasoning, reasoning="")
            return prompt, reply

        _judge([ask(prompt) for prompt in answers], answers, "")
        with ThreadPoolExecutor(concurrency) as pool:
            together = list(pool.map(ask, [*answers] * concurrency))
        _judge(together, answers, f"with {concurrency} requests at once, ")
        count = len(answers)
        summary = f"{model}: {count} of {count} right, alone and {concurrency} at once"
        if evaluation:
            output = _evaluate(server, model, evaluation, on_host=image.on_host)
            patterns = numbers | ({"score": score} if score else {})
            measure_in(output, patterns)
            if (not numbers or "score" in image.limited) and "score" not in patterns:
                measure("score", readings.final_score(output))
        if log_has or log_lacks:
            fail_on(_log_problems(server.output(), log_has, log_lacks))
    return summary


def _judge(replies: list[tuple[str, Reply]], answers: dict[str, str], when: str) -> None:
    """Raise if a reply is wrong. A collapsed reply also hits the token limit, so it comes first."""
    problems = []
    for prompt, reply in replies:
        runs = (match[1] for match in COLLAPSE.finditer(f"{reply.reasoning}\n{reply.content}"))
        if token := next((run for run in runs if not RULE.fullmatch(run.strip())), None):
            problems.append(f"{when}the reply to {prompt!r} collapses into {token!r} repeated")
        elif reply.cut_off:
            continue
        elif not reply.content:
            advice = ". If its reasoning is meant as the answer, set 'answer_in_reasoning: true'"
            problems.append(f"{when}{prompt!r} got no content{advice if reply.reasoning else ''}")
        elif not re.search(answers[prompt], reply.content):
            got = reply.content[-200:]
            problems.append(f"{when}{prompt!r} got {got!r}, which does not match {answers[prompt]}")
    fail_on(dict.fromkeys(problems))
    if cut := next((prompt for prompt, reply in replies if reply.cut_off), None):
        raise RuntimeError(f"the token limit cut off the reply to {cut!r}; raise 'max_tokens'")


def _log_problems(log: str, required: list[str], forbidden: list[str]) -> Iterator[str]:
    for pattern in required:
        if not re.search(pattern, log, re.MULTILINE):
            yield f"the server's log has no line that matches {pattern}"
    for pattern in forbidden:
        if line := next((line for line in log.splitlines() if re.search(pattern, line)), None):
            yield f"the server's log says: {excerpt(line)}"


def _evaluate(server: Server, model: str, command: str, *, on_host: bool) -> str:
    request = EvaluationRequest(model, server.key)
    if on_host:
        status, output = host.evaluate(request)
    else:
        env = request.environment(server.url, os.environ)
        status, output = run_logged(shell(command), MAX_SEARCHED, with_errors=False, env=env)
    if status:
        raise RuntimeError(f"the evaluation exited with status {status}, and gave no score")
    return re.sub(r"\r\n?", "\n", output.whole())  # Each state of a progress bar is a line.
