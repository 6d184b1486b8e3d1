# The builder for any Python project, with or without compiled extensions.
template: build/wheel.j2
yields: wheel
version_env: [SETUPTOOLS_SCM_PRETEND_VERSION]
