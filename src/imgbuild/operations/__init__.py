"""The commands around a build."""
