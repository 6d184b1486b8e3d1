why: oneDNN comes from Debian 13's source package, which is older than the tag that vLLM names.
edits:
  - file: cmake/cpu_extension.cmake
    find: GIT_TAG        v3.13
    replace: GIT_TAG        v3.7.2
