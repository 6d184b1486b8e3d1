"""Files that a build would download by itself, which fails without a network, often silently."""
