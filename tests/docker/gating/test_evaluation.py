"""An evaluation on the host, and the reports that gates write."""

from pathlib import Path

from imgbuild.gating import messages
from support.servers import free_port
from support.workspace import STAND_INS

KEY = "sk-of-the-server"


def serving(evaluation, **keys):
    port = free_port()
    command = f"exec python3 /models/server.py good {port} --api-key {KEY}"
    args = {"command": command, "port": port, "evaluation": evaluation}
    return {"probe": "serving", "mounts": {"/models": str(STAND_INS)}, "args": args} | keys


def test_an_evaluation_runs_on_the_host_and_its_report_is_kept_without_the_key(
    ws, verify, monkeypatch
):
    monkeypatch.setenv("ONLY_HERE", "88")
    monkeypatch.setenv("HF_TOKEN", "hf_of_the_user")
    told = "$OPENAI_MODEL $OPENAI_API_KEY $HF_TOKEN https://me:pw@hub/x $SUITE"
    ws.write("evaluate", f"echo {told} >$IMGBUILD_REPORTS/asked")
    on_host = {"on_host": True, "network": "host", "env": {"SUITE": "small"}}
    report = "mkdir $IMGBUILD_REPORTS/deep; echo $OPENAI_API_KEY >$IMGBUILD_REPORTS/deep/key"
    gates = verify(
        {
            "host": serving("bash evaluate; echo warming up >&2; echo $ONLY_HERE", **on_host),
            "fails": serving("bash evaluate; echo 88; exit 3", **on_host),
            "hangs": serving("echo started; sleep 600", timeout="8s", **on_host),
            "next": serving("echo 77", **on_host),
            "inside": serving(f"{report}; echo ${{ONLY_HERE:-1}}"),
        },
        code=1,
    )
    scores = {name: gates[name]["scores"].get("score") for name in gates.keys() - {"settings"}}
    assert scores == {"host": 88, "fails": None, "hangs": None, "next": 77, "inside": 1}
    for name in ("host", "fails"):
        assert (
            Path(gates[name]["report"], "asked").read_text() == "glm *** *** https://hub/x small\n"
        )
    assert Path(gates["inside"]["report"], "deep/key").read_text() == "***\n"
    assert Path(gates["host"]["report"]).parent == Path(gates["host"]["log"]).parent
    assert "warming up" in ws.read(gates["host"]["log"]) and gates["next"]["report"] is None
    assert "status 3" in gates["fails"]["detail"]
    assert gates["hangs"]["state"] == "error" and "started" in ws.read(gates["hangs"]["log"])


def test_a_report_past_its_limit_keeps_the_small_files_and_names_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(messages, "MAX_REPORT", 10)
    (tmp_path / "summary").write_text("small")
    (tmp_path / "samples").write_text("x" * 11)
    (tmp_path / "link").symlink_to("/etc/passwd")
    assert messages.read_report(tmp_path).keys() == {"summary", "LEFT-OUT.txt"}
