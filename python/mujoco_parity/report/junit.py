"""Renders a document as JUnit XML."""

from collections.abc import Iterator
from xml.etree import ElementTree

from mujoco_parity import errors
from mujoco_parity.report import document as document_lib
from mujoco_parity.report import terminal


def render(found: document_lib.Document) -> str:
  root = ElementTree.Element('testsuites', name='mujoco-parity')
  root.extend(_suites(found))
  for element in (*root, root):
    _count(element)
  ElementTree.indent(root)
  return ElementTree.tostring(root, 'unicode', xml_declaration=True) + '\n'


def _suites(found: document_lib.Document) -> Iterator[ElementTree.Element]:
  """Yields a document's suite, or those of its parts if it has no cases."""
  if found.parts and not found.cases:
    for part in found.parts:
      yield from _suites(part)
    return
  # XML cannot hold control characters, even escaped
  name = errors.printable(found.suite or found.subject)
  suite = ElementTree.Element('testsuite', name=name)
  outcome = document_lib.OUTCOMES[found.verdict]
  whole = document_lib.Case(found.verdict, outcome, found.subject)
  for case in found.cases or [whole]:
    element = ElementTree.SubElement(
      suite, 'testcase', name=errors.printable(case.name), classname=name
    )
    if case.outcome != document_lib.PASSED:
      lines = list(map(errors.printable, case.text.split('\n')))
      child = ElementTree.SubElement(element, case.outcome, message=lines[0])
      child.text = '\n'.join(lines) if len(lines) > 1 else None
  printed = terminal.render(found, verbose=True)
  ElementTree.SubElement(suite, 'system-out').text = printed
  yield suite


def _count(element: ElementTree.Element) -> None:
  tags = {'tests': 'testcase', 'failures': 'failure', 'errors': 'error'}
  for attribute, tag in tags.items():
    element.set(attribute, str(len(list(element.iter(tag)))))
