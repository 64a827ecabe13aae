"""What a release offered or wrote must keep working; see released/README.md."""

import functools
import json

from absl.testing import absltest
from absl.testing import parameterized

import mujoco_parity
from tests import fixture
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
    self.assertContainsSubset(promised, surface.listed(_report()))

  def test_a_report_has_every_released_key(self):
    released = json.loads((_FOLDER / 'report.json').read_text())
    self.assertContainsSubset(_keys(released), _keys(_report().to_dict()))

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
