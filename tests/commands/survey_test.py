"""`survey`, on the installed MuJoCo with faults planted in each worker."""

import json

from absl.testing import absltest
import mujoco

from mujoco_parity.commands.survey import rows
from mujoco_parity.core import states as states_lib
from tests import fixture
from tests import hunting

_PENDULUM = """<mujoco><worldbody><body>
  <joint axis="0 1 0" stiffness="{stiffness}" springref="20" {more}/>
  <geom size="0.1" pos="0.2 0 0" contype="0" conaffinity="0"/>
</body></worldbody></mujoco>"""
_PILE = """<mujoco><option {option}/><worldbody><geom type="plane" size="1 1 1"/>
  <body pos="0 0 0.09" euler="3 4 0"><freejoint/><geom type="box" size=".1 .1 .1"/></body>
  <body pos="0.05 0 0.27"><freejoint/><geom size=".1"/></body>
</worldbody></mujoco>"""  # noqa: E501


class SurveyTest(fixture.TestCase):
  def model(self, name, stiffness=0, more=''):
    path = self.folder / name
    path.write_text(_PENDULUM.format(stiffness=stiffness, more=more))
    return path

  def survey(self, backend, *arguments):
    """Returns the exit, and each result by its model's file name."""
    report = self.folder / 'report.json'
    with hunting.planted(backend):
      ended = fixture.cli(
        *('survey', f'--out={self.folder}/reports', f'--json={report}'),
        *(f'--backend={hunting.BACKEND}', '--steps=8', *arguments),
      )
    found = json.loads(report.read_text())['results']
    return ended, {each['model'].rpartition('/')[2]: each for each in found}

  def test_each_model_has_its_row_whatever_became_of_it(self):
    ended, found = self.survey(
      hunting.CrashingWithWrongSprings,
      self.model('sound.xml'),
      self.model('sprung.xml', stiffness=5),
      self.model('limited.xml', more='range="-9 9"'),
      '--workers=2',
    )
    self.assertEqual(ended.code, 1)
    self.assertEqual(found['sound.xml']['verdict'], 'match')
    self.assertIn('crashed (SIGSEGV)', found['limited.xml']['reason'])
    (difference,) = found['sprung.xml']['extra']['survey']['differences']
    self.assertIn('qfrc_passive', difference['finding'])
    self.assertEqual(difference['share'], 1)
    self.assertIn('3 tasks', ended.out)
    self.assertRegex(ended.out, r'(?s)lack a cause.*sprung\.xml: qfrc_passive')

  def test_resume_keeps_only_the_reports_of_the_same_flags(self):
    model = self.model('sprung.xml', stiffness=5)
    self.survey(hunting.Sound, model)
    kept, _ = self.survey(hunting.WrongSprings, model, '--resume')
    again, _ = self.survey(hunting.WrongSprings, model, '--resume', '--seed=1')
    self.assertEqual((kept.code, again.code), (0, 1))
    self.assertIn('--seed=1', again.out)

  def test_a_model_past_the_time_limit_has_no_verdict_and_is_run_again(self):
    model = self.model('sound.xml')
    ended, found = self.survey(hunting.Sound, model, '--time_limit=0.01')
    self.assertEqual(ended.code, 3)
    self.assertIn('time limit of 0.01 s', found['sound.xml']['reason'])
    self.assertEqual(self.survey(hunting.Sound, model, '--resume')[0].code, 0)

  def test_a_damaged_report_is_named_before_anything_runs(self):
    (folder := self.folder / 'reports').mkdir()
    (folder / 'x.survey.json').write_text('{"schema": 1')
    ended = fixture.cli('survey', f'--out={folder}', self.model('sound.xml'))
    self.assertEqual(ended.code, 2)
    self.assertIn('x.survey.json is not a report of a survey', ended.err)

  def test_only_a_solver_that_is_cut_short_is_far_from_converged(self):
    distances = []
    for option in ('', 'solver="CG" iterations="1"'):
      mjm = mujoco.MjModel.from_xml_string(_PILE.format(option=option))
      states = states_lib.initial(mjm)
      distances.append(rows.distance_from_converged(mjm, states))
    self.assertLess(distances[0], 1e-6)
    self.assertGreater(distances[1], 0.01)


if __name__ == '__main__':
  absltest.main()
