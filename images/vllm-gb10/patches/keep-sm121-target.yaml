why: On CUDA 13.0 to 13.3, a build for 12.1a is silently reduced to 12.0.
targets_only: true
edits:
  - file: CMakeLists.txt
    find: '9.0;10.0;11.0;12.0")'
    replace: '9.0;10.0;11.0;12.0;12.1")'
