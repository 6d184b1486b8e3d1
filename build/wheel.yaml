# The builder for any Python project, with or without compiled extensions.
template: build/wheel.j2
yields: wheel
version_env: [SETUPTOOLS_SCM_PRETEND_VERSION]
not_native:
  - /.github/
  - "/{package}/**/*.py"
  # A build finds the packages by the first of these, and may read its version from any.
  - "!__init__.py"
  - "!*version*.py"
  - "!__about__.py"
