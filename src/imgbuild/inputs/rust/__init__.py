"""The toolchain and the crates of a source's Rust parts."""
