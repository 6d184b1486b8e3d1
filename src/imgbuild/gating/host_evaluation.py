"""Runs a gate's evaluation on this machine, when its probe says that the server is ready."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from imgbuild.core import process
from imgbuild.gating.messages import (
    MAX_OUTPUT,
    MAX_SEARCHED,
    REPORTS,
    Evaluated,
    EvaluationRequest,
    read_report,
)


@dataclass(frozen=True)
class HostEvaluation:
    """The command and the URL are the release's. The container cannot choose them."""

    command: list[str]
    url: str
    folder: Path
    env: dict[str, str]

    def run(self, request: EvaluationRequest, seconds: float) -> Evaluated:
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            (reports := scratch / "reports").mkdir()
            # The user's own key is for another server, and must not go to this one.
            env = {key: value for key, value in os.environ.items() if key != "OPENAI_API_KEY"}
            env = request.environment(self.url, env | self.env) | {REPORTS: str(reports)}
            with (
                (scratch / "output").open("w+b") as output,
                (scratch / "errors").open("w+b") as errors,
            ):
                with process.spawn(
                    self.command,
                    env=env,
                    cwd=self.folder,
                    stdout=output,
                    stderr=errors,
                    detached=True,
                ) as child:
                    process.wait_for_exit(child, seconds)
                    status = child.returncode
                left_out = output.seek(max(output.seek(0, os.SEEK_END) - MAX_SEARCHED, 0))
                if errors.seek(max(errors.seek(0, os.SEEK_END) - MAX_OUTPUT, 0)):
                    errors.readline()  # Half a line may hold half a secret.
                texts = [file.read().decode(errors="replace") for file in (output, errors)]
            return Evaluated(status, texts[0], left_out, texts[1], read_report(reports))
