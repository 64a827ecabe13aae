"""What the tests of the whole package share: checks and the command line.

A test of one room imports samples.py instead, and so depends only on that room.
"""

import contextlib
import dataclasses
import gc
import io
import os
import pathlib
from unittest import mock

from absl.testing import parameterized
import tomli_w

import mujoco_parity
from mujoco_parity.cli import main
from mujoco_parity.explain import catalogue
from mujoco_parity.report import checks
from mujoco_parity.report import terminal
from tests import samples

ROOT, CASES = samples.ROOT, samples.CASES
MODELS, EXAMPLES = samples.MODELS, samples.EXAMPLES
case, example = samples.case, samples.example
model, variant = samples.model, samples.variant

# JAX and Warp make so many objects that collecting takes a tenth of the time.
gc.set_threshold(20_000)


def check(model, **options):
  """Returns the one result of a check."""
  (result,) = mujoco_parity.check(model, **options).results
  return result


def without_causes():
  """Skips the experiments on findings, which compile and change no verdict."""
  return mock.patch.object(catalogue, 'explain', lambda _, finding: finding)


def stages(result):
  return list(dict.fromkeys(finding.stage for finding in result.findings))


def failed(result):
  """Returns the field of each finding that is not accepted."""
  return [each.field for each in result.findings if each.accepted is None]


def lines(result):
  return terminal.render(checks.of(result), verbose=True).splitlines()


class Crashing:
  """A model that kills the process which receives it."""

  def __reduce__(self):
    return os._exit, (1,)


@dataclasses.dataclass
class Exit:
  code: int
  out: str
  err: str


def cli(*arguments):
  """Runs the command line in this process."""
  out, err = io.StringIO(), io.StringIO()
  with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
    code = main.run([str(each) for each in arguments])
  return Exit(code, out.getvalue(), err.getvalue())


class TestCase(parameterized.TestCase):
  """Has a folder of its own, and shows the report when a verdict is wrong."""

  def setUp(self):
    super().setUp()
    self.folder = pathlib.Path(self.create_tempdir().full_path)

  def accept(self, bounds, elements=('*',)):
    """Returns a file that accepts each field up to its bound."""
    common = {'model': '*', 'backend': '*', 'reason': 'known'}
    entries = [
      {**common, 'field': field, 'elements': elements, 'bound': bound}
      for field, bound in bounds.items()
    ]
    path = self.folder / 'accepted.toml'
    path.write_text(tomli_w.dumps({'version': 1, 'accept': entries}))
    return path

  def assert_verdict(self, result, verdict):
    self.assertEqual(result.verdict, verdict, '\n'.join(lines(result)))

  def assert_fails(self, result, field):
    self.assertIn(field, failed(result), '\n'.join(lines(result)))
