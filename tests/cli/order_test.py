"""The verdict is printed before the search for causes, and is final."""

import contextlib
import io
import json
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized

from mujoco_parity import errors
from mujoco_parity.cli import main
from mujoco_parity.explain import catalogue
from mujoco_parity.levels import warnings
from mujoco_parity.levels.also import stages
from mujoco_parity.report import envelope
from tests import cpu
from tests import fixture

_FLUID = """
<mujoco>
  <option viscosity="{}"/>
  <worldbody>
    <body><joint axis="0 1 0"/><geom size=".1" pos=".3 0 0"/></body>
  </worldbody>
</mujoco>"""


def _no_fluid(mjm):
  mjm.opt.viscosity = 0


class OrderTest(fixture.TestCase):
  def setUp(self):
    super().setUp()
    self.enter_context(cpu.registered(cpu.faulty(model=_no_fluid)))
    self._out = io.StringIO()

  def _check(self, viscosity, *flags):
    path = self.folder / 'fluid.xml'
    path.write_text(_FLUID.format(viscosity))
    with contextlib.redirect_stdout(self._out):
      return main.run(
        ['check', str(path), '--backend=cpu', '--steps=20', *flags]
      )

  def _printed_before(self, owner, name):
    """Returns a list that gets what has been printed at each of some calls."""
    function, printed = getattr(owner, name), []

    def watched(*arguments):
      printed.append(self._out.getvalue())
      return function(*arguments)

    self.enter_context(mock.patch.object(owner, name, watched))
    return printed

  def test_the_first_line_comes_before_the_causes_and_only_once(self):
    early, texts = self._printed_before(catalogue, 'explain'), []
    to_text = envelope.Report.to_text

    def kept(*arguments):
      texts.append(to_text(*arguments))
      return texts[-1]

    with (
      mock.patch.object(envelope.Report, 'to_text', kept),
      self.assertLogs('mujoco_parity') as logs,
    ):
      self.assertEqual(self._check(1), 1)
    self.assertRegex(early[0], r'\Adiffers: .*\n\Z')
    self.assertEqual(self._out.getvalue(), f'{texts[0]}\n')
    self.assertRegex('\n'.join(logs.output), 'qfrc_passive .*ignored_feature')

  def test_nothing_is_printed_while_a_further_stage_may_change_it(self):
    early = self._printed_before(stages, 'add')
    self.assertEqual(self._check(0, '--also=gradient'), 3)
    self.assertEqual(early, [''])
    self.assertStartsWith(self._out.getvalue(), 'inconclusive: ')

  def test_an_accepted_cause_is_confirmed_before_the_verdict(self):
    draft = self.folder / 'accepted.toml'
    self._check(1, f'--write_accept={draft}')
    self._out = io.StringIO()
    early = self._printed_before(catalogue, 'explain')
    self.assertEqual(self._check(1, f'--accept={draft}'), 0)
    self.assertStartsWith(early[0], 'match: ')

  @parameterized.product(
    case=[(1, catalogue, 'explain', 1), (0, warnings, 'add', 0)],
    error=[errors.InconclusiveError('no room'), MemoryError('no room')],
  )
  def test_what_fails_after_the_verdict_is_a_note(self, case, error):
    viscosity, owner, name, code = case
    path = self.folder / 'report.json'
    with mock.patch.object(owner, name, side_effect=error):
      self.assertEqual(self._check(viscosity, f'--json={path}'), code)
    (result,) = json.loads(path.read_text())['results']
    self.assertStartsWith(self._out.getvalue(), f'{result["verdict"]}: ')
    self.assertIn('no room', ' '.join(result['notes']))


if __name__ == '__main__':
  absltest.main()
