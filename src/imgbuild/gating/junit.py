"""Receipts as JUnit XML, which CI systems show as test results."""

import re
from collections.abc import Iterable

from imgbuild.image.receipt import Receipt

_TAGS = {"fail": "failure", "error": "error", "not-run": "error"}


def junit(receipts: Iterable[Receipt]) -> str:
    """Return the XML. A result that neither passes nor blocks the tag is shown as skipped."""
    from xml.etree import ElementTree  # Every build imports this module, and few write JUnit.

    root = ElementTree.Element("testsuites")
    for receipt in receipts:
        suite = ElementTree.SubElement(root, "testsuite", name=receipt.release)
        for result in receipt.gates:
            names = {"classname": receipt.release, "name": result.gate}
            case = ElementTree.SubElement(suite, "testcase", names, time=str(result.seconds))
            detail = re.sub(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "?", result.detail)
            if result.scores:
                properties = ElementTree.SubElement(case, "properties")
                for name, value in result.scores.items():
                    ElementTree.SubElement(properties, "property", name=name, value=str(value))
            if result.state == "pass":
                ElementTree.SubElement(case, "system-out").text = detail
            else:
                tag = _TAGS[result.state] if result.blocking else "skipped"
                ElementTree.SubElement(case, tag, message=f"{result.state}: {detail}")
        suite.set("tests", str(len(suite)))
        for count, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            suite.set(count, str(len(suite.findall(f"*/{tag}"))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
