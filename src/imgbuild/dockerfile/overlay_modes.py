"""Tells build/lib/wheel/overlay.py the modes and folders that an overlay's scripts left."""

import json
import posixpath

from imgbuild.recipe.lock import OTHER_FILES, Lock


def overlay_modes(lock: Lock, folder: str) -> str:
    """Return the modes, as JSON, for the layer of the package in `folder`.

    A file's mode goes to the layer that has the file. Every layer gets every folder, since the last
    layer that holds a folder decides its mode.
    """
    other_files = lock.overlay.get(OTHER_FILES)
    package_folder_of = {
        posixpath.join(pin.folder, path): pin.folder
        for pin in lock.overlay.values()
        for path, blob in pin.changed.items()
        if blob
    }
    modes = other_files.modes if other_files else {}
    own_modes = {
        path: mode for path, mode in modes.items() if package_folder_of.get(path, "/") == folder
    }
    folders = other_files.folders if other_files else {}
    return json.dumps({"modes": own_modes, "folders": folders}, sort_keys=True)
