"""What build/lib/wheel/overlay.py is told of the modes and folders that scripts left."""

import json
import posixpath

from imgbuild.recipe.lock import OTHER_FILES, Lock


def overlay_modes(lock: Lock, folder: str) -> str:
    """For the layer of the package in `folder`. A file's mode goes to the layer that has the file.

    Every layer is told of every folder, since the last one that holds a folder decides its mode.
    """
    other = lock.overlay.get(OTHER_FILES)
    holders = {
        posixpath.join(pin.folder, path): pin.folder
        for pin in lock.overlay.values()
        for path, blob in pin.changed.items()
        if blob
    }
    modes = other.modes if other else {}
    own = {path: mode for path, mode in modes.items() if holders.get(path, "/") == folder}
    return json.dumps({"modes": own, "folders": other.folders if other else {}}, sort_keys=True)
