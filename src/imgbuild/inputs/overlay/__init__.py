"""The changes that an overlay makes to the packages of a published image."""
