# shellcheck shell=bash
# Functions that find a Python for the compiler wrapper, and start the wrapper with it.

# Prints the real path of the first Python on the PATH that can run the wrapper, or fails. It must be
# 3.10 or later, have its whole standard library, and start with no variables, as under `env -i`.
find_python() {
  local candidate python
  local check='import hashlib, os, shutil, sys
assert sys.version_info >= (3, 10)
print(os.path.realpath(sys.executable))'
  while read -r candidate; do
    if python=$("$candidate" -I -S -B -c "$check") && env -i "$python" -I -S -B -c "$check"; then return 0; fi
  done < <(type -ap python3 python python3.{10..20}) 2>/dev/null
  return 1
}

# start_wrapper PYTHON MODULE ARGUMENT... Replaces this shell with a module of the wrapper.
#
# -I and -S keep out PYTHONPATH, the current folder and every installed package. The build's LD_
# variables could give Python the wrong libraries, and Python may set LC_CTYPE by itself. So these
# three travel under other names, and process.py gives them back to the programs that it starts.
start_wrapper() {
  local name
  for name in LD_LIBRARY_PATH LD_PRELOAD LC_CTYPE; do
    if [[ -v $name ]]; then export "IMGBUILD_SAVED_$name=${!name}"; fi
  done
  unset LD_LIBRARY_PATH LD_PRELOAD
  exec "$1" -I -S -X utf8 "${BASH_SOURCE[0]%/*}/__main__.py" "${@:2}"
}
