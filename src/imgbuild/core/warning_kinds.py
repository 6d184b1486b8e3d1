"""Every kind of warning, with the reason why it cannot make an image or a verdict wrong.

Code warns only with a member of this table. A case that fits no row is an error, or a doubt.
"""

from enum import Enum, unique


@unique
class Warn(Enum):
    SLOWER = "A shortcut was not available. The plain way takes longer, and gives the same image."
    MACHINE = "It concerns this machine or its GPU. A gate that cannot run is never passed."
    STORE_REPAIRED = "A damaged entry of the store is not used. It is fetched or made again."
    LEFT_BEHIND = "Something was not cleaned up. It takes space, and no build uses it."
    UPSTREAM_MOVED = "A server has something newer, or did not answer. The pin is what is built."
    NOT_IN_RELEASE = "It concerns something that the release does not ask for, and is not built."
    ALREADY_THERE = "The tree is shown to have the change, so the entry can be removed."
    OPTIONAL_PATCH = "The release says that the image is right without it. No built-in fix is one."
    GATED_LATER = "It is only a prediction. The build or a gate checks it before any tag."
    NOT_CHECKED = "An engine or index did not answer. `build` asks again, and stops if it does not."
    NO_EFFECT = "The line does nothing, and the image is what the rest of the release says."
    OLD_VERSION = "A newer version or revision exists. The locked one is what the release asks for."
    AFTER_ERRORS = "A step was left out because of an error, which stops the command."
    PARTIAL_REPORT = "Part of a report or listing is missing. No image depends on it."
    STARTER_GUESS = "`init` guessed a setting. It is in the file, and is checked like any other."
    OLDER_IMAGE = "The image passed its own gates. The release or its gates have changed since."
    IDENTITY = "The image's files are right. Another build of them may have another identity."
    TAGS = "It says which tag was used or left alone. Each tag is on an image that passed."
    RECORDS = "Some results or history cannot be read. What is not known is never taken for a pass."
    NO_JIT_CACHE = "A node starts without JIT caches, and compiles its kernels itself."
