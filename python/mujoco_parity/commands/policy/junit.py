"""The results of `policy` as JUnit XML: a suite a backend, a case a metric."""

from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from mujoco_parity import errors
from mujoco_parity.commands.policy import text
from mujoco_parity.commands.policy.result import Comparison
from mujoco_parity.core import results
from mujoco_parity.report import junit

_TAGS = {results.DIFFERS: 'failure', results.INCONCLUSIVE: 'error'}


def render(found: Sequence[Comparison]) -> str:
  return junit.document(map(_suite, found))


def _cases(found: Comparison) -> Iterator[tuple[str, str, str]]:
  """Yields the name, the verdict and the message of each case."""
  result, figures = found.result, found.figures
  for name, metric in figures.metrics.items() if figures else ():
    yield name, metric.verdict, text.metric_line(name, metric)
  if result.reason:
    yield 'conclusive', result.verdict, result.reason
  elif figures and figures.lost:
    yield 'finite', result.verdict, f'a NaN or a blow-up in {figures.lost}'


def _suite(found: Comparison) -> ElementTree.Element:
  title = errors.printable(f'{found.result.model} on {found.result.backend}')
  suite = ElementTree.Element('testsuite', name=title)
  for name, verdict, message in _cases(found):
    case = ElementTree.SubElement(
      suite, 'testcase', name=errors.printable(name), classname=title
    )
    if tag := _TAGS.get(verdict):
      ElementTree.SubElement(case, tag, message=errors.printable(message))
  ElementTree.SubElement(suite, 'system-out').text = text.render([found])
  return suite
