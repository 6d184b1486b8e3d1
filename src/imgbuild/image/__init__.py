"""What is known of a finished image: its results, tags, JIT caches, contents and SBOM."""
