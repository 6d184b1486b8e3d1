"""The logic of the commands other than `build` and `verify`."""
