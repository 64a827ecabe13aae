"""The report as JUnit XML: a suite a result, and a case a stage."""

from collections.abc import Iterable, Sequence
from xml.etree import ElementTree

from mujoco_parity import errors
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.report import terminal


def render(found: Sequence[results.Result]) -> str:
  return document(map(_suite, found))


def document(suites: Iterable[ElementTree.Element]) -> str:
  """Returns the file of some suites, with their cases counted."""
  root = ElementTree.Element('testsuites', name='mujoco-parity')
  root.extend(suites)
  for element in (*root, root):
    _count(element)
  ElementTree.indent(root)
  return ElementTree.tostring(root, 'unicode', xml_declaration=True) + '\n'


def _suite(result: results.Result) -> ElementTree.Element:
  # XML cannot hold control characters, even escaped
  name = errors.printable(f'{result.model} on {result.backend}')
  suite = ElementTree.Element('testsuite', name=name)

  def case(title: str) -> ElementTree.Element:
    return ElementTree.SubElement(suite, 'testcase', name=title, classname=name)

  run = {stage.name for stage in result.stages} | {
    f.stage for f in result.findings
  }
  run |= {'rollout'} if result.rollout else set()
  # a case without a child reads as passed
  reserved = {
    stage: f'{word}: {text}'
    for stage, word, text in terminal.stage_rows(result)
    if word != terminal.OK
  }
  listed = run | set(result.coverage.stages_not_judged)
  for stage in filter(listed.__contains__, fields.STAGES + fields.ALSO):
    element = case(stage)
    open_ = [
      f for f in result.findings if f.stage == stage and f.accepted is None
    ]
    lines = [
      errors.printable(t) for f in open_ for t in terminal.finding_lines(f)
    ]
    if lines:
      failure = ElementTree.SubElement(element, 'failure', message=lines[0])
      failure.text = '\n'.join(lines)
    elif stage in reserved or stage not in run:
      message = reserved.get(stage, 'not judged')
      ElementTree.SubElement(element, 'skipped', message=message)
  if result.reason:
    message = errors.printable(result.reason)
    ElementTree.SubElement(case('conclusive'), 'error', message=message)
  elif not run:
    case(result.verdict)
  ElementTree.SubElement(suite, 'system-out').text = terminal.render([result])
  return suite


def _count(element: ElementTree.Element) -> None:
  tags = {'tests': 'testcase', 'failures': 'failure', 'errors': 'error'}
  for attribute, tag in tags.items():
    element.set(attribute, str(len(list(element.iter(tag)))))
