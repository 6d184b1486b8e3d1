"""Builds the Python project in this folder, whole, into a layer under /out."""

import bytecode
import checkout
import project
import wheels


def main() -> None:
    if source := checkout.source():
        tracked = project.tracked(source["folders"])
        with checkout.repository():
            project.metadata()  # A wrong name or version shows before the compile.
            record = wheels.read_record(project.build_layer())
        project.write_tracked(source["name"], source["folders"], tracked, record)
    else:
        project.build_layer()
    bytecode.compile_files(wheels.OUT.rglob("*.py"), str(wheels.OUT))


if __name__ == "__main__":
    main()
