"""What is known of a finished image: its receipt, tags, JIT caches, contents and SBOM."""
