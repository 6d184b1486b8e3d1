"""Finds out whether a commit or a pull request is in a release's image."""

import re

from imgbuild.core import events
from imgbuild.core.display import some
from imgbuild.core.errors import BadInput
from imgbuild.engine.files import embedded_lock
from imgbuild.engine.image import Image
from imgbuild.inputs.git.history import holds_commit, holds_request
from imgbuild.inputs.sources.folder import is_folder
from imgbuild.pipeline.task import Task


def contains(task: Task, change: str) -> tuple[Image, dict[str, str]]:
    """Return the release's image, and for each source that has a change, how it has it.

    `change` is a commit's hash, or a pull request as `[SOURCE]#N`.
    """
    image = task.engine.image(task.recipe.tag)
    lock = image and embedded_lock(task.engine, image)
    if not (image and lock):
        raise task.not_built(f"{task.engine} has no image {task.recipe.tag} with a lock")
    remotes = task.origins.remotes
    if request := re.fullmatch(r"([\w.-]*)#(\d+)", change):
        name = request[1] or next(iter(task.release.sources), "")
        if name not in lock.sources:
            raise BadInput(f"the image has no source '{name}'")
        if is_folder(lock.sources[name]):
            raise BadInput(f"{name} was built from a folder, which has no pull requests")
        answers = {name: holds_request(remotes, lock.sources[name], int(request[2]))}
    elif re.fullmatch(r"[0-9a-fA-F]{7,40}", change):
        commit = change.lower()
        pins = {name: pin for name, pin in lock.sources.items() if not is_folder(pin)}
        if folders := sorted(lock.sources.keys() - pins.keys()):
            events.note(f"not searched, since a folder has no history: {some(folders)}")
        answers = {name: holds_commit(remotes, pin, commit) for name, pin in pins.items()}
    else:
        advice = "A pull request is written '#582' or 'vllm#582'."
        raise BadInput(f"{change!r} is neither a commit's hash nor a pull request", advice)
    return image, {name: how for name, how in answers.items() if how}
