"""From a release and its previous lock to a new lock, with all that was found on the way."""
