"""From pins to the trees that are built: fetched, merged, filled, patched and split."""
