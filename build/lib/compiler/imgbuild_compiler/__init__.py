"""The compiler wrapper: it makes objects repeatable, caches them safely, and measures them.

compile.sh starts stage.py, which puts a small script in the place of each compiler (shims.py) and
runs the build. Each of those scripts starts call.py, which is the place to start reading.
dry_run.py and share.py run the same build with some CUDA files left out. compare.py runs it with
every unit left out, to find the libraries that a published wheel has already.

The package needs only the standard library of Python 3.10. Python starts once for each unit, so
the modules that call.py imports avoid slow imports, such as dataclasses, json and shutil.
"""
