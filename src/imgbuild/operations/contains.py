"""Whether a commit or a pull request is in a release's image."""

import re

from imgbuild.core.errors import BadInput
from imgbuild.engine.files import embedded_lock
from imgbuild.engine.image import Image
from imgbuild.inputs.git.history import holds_commit, holds_request
from imgbuild.pipeline.task import Task


def contains(task: Task, what: str) -> tuple[Image, dict[str, str]]:
    """The release's image, and how each of its sources has a commit or `[SOURCE]#N`."""
    image = task.engine.image(task.recipe.tag)
    lock = image and embedded_lock(task.engine, image)
    if not (image and lock):
        raise task.not_built(f"{task.engine} has no image {task.recipe.tag} with a lock")
    remotes = task.origins.remotes
    if request := re.fullmatch(r"([\w.-]*)#(\d+)", what):
        name = request[1] or next(iter(task.release.sources), "")
        if name not in lock.sources:
            raise BadInput(f"the image has no source '{name}'")
        found = {name: holds_request(remotes, lock.sources[name], int(request[2]))}
    elif re.fullmatch(r"[0-9a-fA-F]{7,40}", what):
        found = {n: holds_commit(remotes, pin, what.lower()) for n, pin in lock.sources.items()}
    else:
        advice = "A pull request is written '#582' or 'vllm#582'."
        raise BadInput(f"{what!r} is neither a commit's hash nor a pull request", advice)
    return image, {name: how for name, how in found.items() if how}
