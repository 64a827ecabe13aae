"""What a release offered or wrote must keep working; see released/README.md."""

import functools
import json

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

import mujoco_parity
from mujoco_parity.core import states as states_lib
from mujoco_parity.io import user
from tests import fixture
from tests import hunting
from tests import surface

_FOLDER = fixture.ROOT / 'tests' / 'released'
_MODEL, _MOVED = _FOLDER / 'sink.xml', _FOLDER / 'sink_moved.xml'


@functools.cache
def _report():
  return mujoco_parity.check(_MODEL, steps=12, backend_model=_MOVED)


def _keys(value, path=''):
  if isinstance(value, dict):
    for key, item in value.items():
      yield f'{path}/{key}'
      yield from _keys(item, f'{path}/{key}')
  elif isinstance(value, list):
    for item in value:
      yield from _keys(item, path)


class ReleasedTest(parameterized.TestCase):
  def test_the_public_surface_is_still_there(self):
    promised = json.loads((_FOLDER / 'surface.json').read_text())
    self.assertEmpty(surface.broken(promised, surface.listed(_report())))

  def test_a_report_has_every_released_key(self):
    released = json.loads((_FOLDER / 'report.json').read_text())
    self.assertContainsSubset(_keys(released), _keys(_report().to_dict()))

  def test_the_second_release_s_accepted_differences_and_keys_hold(self):
    model = _FOLDER / 'one_iteration.xml'
    released = json.loads((_FOLDER / 'report2.json').read_text())
    report = mujoco_parity.check(model, steps=40)
    self.assertContainsSubset(_keys(released), _keys(report.to_dict()))
    self.assertEqual(report.verdict, 'differs')

    result = fixture.check(model, steps=40, accept=_FOLDER / 'accepted2.toml')
    explained = [
      finding
      for finding in result.findings
      if finding.cause and finding.cause.id == 'warm_start'
    ]
    self.assertNotEmpty(explained)
    for finding in explained:
      self.assertIsNotNone(finding.accepted, '\n'.join(fixture.lines(result)))

  def test_each_recorded_world_has_its_own_damping(self):
    path = _FOLDER / 'worlds.npz'
    mjm = mujoco.MjModel.from_xml_path(str(_MODEL))
    recording = user.states(mjm, path, states_lib.initial(mjm))
    self.assertEqual(recording.worlds, 4)
    self.assertLen(np.unique(recording.edits['dof_damping'].values, axis=0), 4)

  def test_a_hunt_takes_the_released_state_as_known(self):
    with hunting.planted(hunting.Sound):
      ran = fixture.cli(
        'hunt',
        f'--backend={hunting.BACKEND}',
        '--models=1',
        f'--known={_FOLDER / "hunt-state.json"}',
        f'--out={self.create_tempdir().full_path}/hunt',
      )
    self.assertEqual(ran.code, 0, ran.out + ran.err)

  def test_the_trace_matches(self):
    result = fixture.check(_MODEL, backend=f'trace:{_FOLDER / "trace.npz"}')
    self.assertEqual((result.verdict, result.states), ('match', 12))

  def test_the_accepted_differences_hold(self):
    self.assertEqual(_report().verdict, 'differs')
    result = fixture.check(
      _MODEL, backend_model=_MOVED, accept=_FOLDER / 'accepted.toml'
    )
    self.assertEqual(result.verdict, 'match')

  @parameterized.parameters(
    ('states', 'states.npz', 12),
    ('states', 'worlds.npz', 12),
    ('ctrl', 'ctrl_cp1252.csv', 2),
    ('ctrl', 'ctrl_utf16.csv', 2),
  )
  def test_inputs_open_whole(self, option, name, states):
    result = fixture.check(_MODEL, **{option: _FOLDER / name})
    self.assertEqual((result.verdict, result.states), ('match', states))

  def test_the_baseline_repeats_under_its_own_compiler(self):
    ran = fixture.cli('baseline', _MODEL, f'--file={_FOLDER / "baseline.npz"}')
    other_compiler = 'changed: compiler' in ran.out
    self.assertIn(ran.code, (0, 1) if other_compiler else (0,), ran.out)
    self.assertNotIn('changed: the model', ran.out)


if __name__ == '__main__':
  absltest.main()
