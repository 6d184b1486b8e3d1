"""The steps in order. `build.build` is the whole of it, a line a step."""
