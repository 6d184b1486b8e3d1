why: An example. A patch may also be a diff or a script.
edits:
  - {file: hello/__main__.py, find: from upstream, replace: from a patched image}
