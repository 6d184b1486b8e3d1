"""What each running command is doing, kept on its engine so that any machine can ask."""

import os
import time
from contextlib import AbstractContextManager, suppress

from pydantic import ValidationError

from imgbuild.engine.client import Engine
from imgbuild.engine.ownership import OWNER_LABEL, is_abandoned
from imgbuild.recipe.model import Model

BEAT = 10
"""Seconds between two reports of a command."""
_SILENT = 300  # After so many seconds with no report, a command on another machine has died.
_PREFIX = "imgbuild-running-"
_LABEL = "imgbuild.running"


class Activity(Model):
    command: str
    tag: str
    by: str
    began: float
    reported: float
    steps: dict[str, str] = {}
    """The progress of each step that is running."""
    log: str | None = None


def reporting(engine: Engine, activity: Activity) -> AbstractContextManager[None]:
    """Keep a report on an engine during a block, in the labels of a volume."""
    name = f"{_PREFIX}{os.urandom(6).hex()}"
    return engine.temporary_volume(name, {_LABEL: activity.model_dump_json()})


def activities(engine: Engine) -> list[Activity]:
    """Return the latest report of each command that is running, the oldest command first."""
    reports = []
    for name, labels in engine.volume_labels(_PREFIX).items():
        if OWNER_LABEL in labels and not is_abandoned(name, labels):
            with suppress(ValidationError):
                reports.append(Activity.model_validate_json(labels.get(_LABEL, "")))
    alive = (one for one in reports if one.reported > time.time() - _SILENT)
    ordered = sorted(alive, key=lambda one: (one.began, one.reported))
    return list({(one.by, one.began): one for one in ordered}.values())
