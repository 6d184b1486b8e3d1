"""Nothing but SIGKILL prevents a clean-up or cuts it short."""

import subprocess
import sys
import textwrap

import pytest

from imgbuild.core import events

PRELUDE = """
import os, signal, threading
from imgbuild.core import interrupts, process
from imgbuild.core.interrupts import uninterrupted
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, signal.SIG_DFL)
interrupts.handle_signals()
"""


def printed_by(body):
    """Run some code in a process group of its own, and return the words that it printed."""
    indented = textwrap.indent(textwrap.dedent(body), "    ")
    script = f"{PRELUDE}try:{indented}\nexcept KeyboardInterrupt:\n    print('interrupted')"
    options = {"text": True, "timeout": 120, "start_new_session": True}
    return subprocess.check_output([sys.executable, "-c", script], **options).split()


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_to_the_whole_group_waits_for_a_clean_up_and_its_command(name):
    body = f"""
        with uninterrupted():
            script = f"kill -{name} -- -{{os.getpid()}}; echo stopped"
            print(process.run(["bash", "-c", script]).text)
        print("went on")
        """
    assert printed_by(body) == ["stopped", "interrupted"]


def test_further_signals_do_not_end_what_runs_after_an_interrupt():
    body = """
        try:
            signal.raise_signal(signal.SIGINT)
        finally:
            try:
                raise OSError
            except OSError:
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    signal.raise_signal(number)
            print("cleaned")
        """
    assert printed_by(body) == ["cleaned", "interrupted"]


def test_an_interrupt_that_was_swallowed_does_not_disable_the_next():
    body = """
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            print("swallowed")
        signal.raise_signal(signal.SIGINT)
        """
    assert printed_by(body) == ["swallowed", "interrupted"]


def test_a_thread_loses_its_work_and_still_cleans_up():
    body = """
        def work(_):
            try:
                process.run(["sh", "-c", "kill $PPID; exec sleep 600"])
            finally:
                with uninterrupted():
                    print(process.run(["sh", "-c", "kill $PPID; echo cleaned"]).text)
        process.parallel(work, [1])
        """
    assert printed_by(body) == ["cleaned", "interrupted"]


@pytest.mark.parametrize("wait", ["threading.Event().wait()", "os.read(os.pipe()[0], 1)"])
def test_a_signal_that_another_thread_receives_ends_the_main_threads_wait(wait):
    body = f"""
        threading.Timer(0.2, signal.raise_signal, [signal.SIGTERM]).start()
        {wait}
        """
    assert printed_by(body) == ["interrupted"]


def test_a_listener_that_raises_stops_neither_the_work_nor_other_listeners():
    def closed_terminal(_):
        raise OSError("Input/output error")

    seen = []
    with events.listening(closed_terminal), events.listening(seen.append), events.step("stop"):
        pass
    assert [event.kind for event in seen] == ["start", "done"]
