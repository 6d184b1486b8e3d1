"""The logic of the commands around a build. `pipeline` has `build`, `check` and `verify`."""
