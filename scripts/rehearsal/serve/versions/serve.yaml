# The release that must get its tag.
extends: versions/cpu
