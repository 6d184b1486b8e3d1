# The builder for make, cmake and the like: the commands under `run` put files under $OUT.
template: build/commands.j2
