"""`reduce`, `determinism`, `sweep` and the page, on a recorded batch."""

import base64
import contextlib
import json
import re
import shlex
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import mujoco_warp as mjw
import numpy as np

import mujoco_parity
from mujoco_parity.engines import registry
from mujoco_parity.engines.warp import runtime
from tests import fixture
from tests import simulations

_ARM = """
<mujoco model="arm">
  <worldbody>
    <body name="upper">
      <joint name="shoulder" axis="0 1 0" damping="1"/>
      <geom name="upper" size="0.05" pos="0.2 0 0" contype="0"/>
      <body name="lower" pos="0.3 0 0">
        <joint name="elbow" axis="0 1 0" damping="1"/>
        <geom size="0.05" pos="0.2 0 0" contype="0"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="elbow"/></actuator>
</mujoco>
"""
_PEBBLE = """
<mujoco>
  <asset>
    <mesh name="small" vertex="0 0 0 .1 0 0 0 .1 0 0 0 .1"/>
    <mesh name="large" vertex="0 0 0 .2 0 0 0 .2 0 0 0 .3"/>
  </asset>
  <worldbody>
    <body><joint damping="1"/><geom type="mesh" mesh="small"/></body>
  </worldbody>
</mujoco>
"""
_WORLDS, _ODD = 4, 2
_DAMPING = np.float32([[1.5, 0.5], [1, 1], [1, 3.25], [1, 2]])
_NATIVE = '--backend=native32'


def setUpModule():
  runtime.initialize()


def _native_fault(strikes):
  """Makes native32's passive force 10% too large, by state and dof."""
  engine = registry.find('native32')
  evaluate = engine.evaluate

  def patched(self, states, step):
    record = evaluate(self, states, step)
    wrong = record.arrays['qfrc_passive'] * (1 + 0.1 * strikes(self, states))
    return record.replace(arrays={**record.arrays, 'qfrc_passive': wrong})

  # the float64 build would have the fault too, and excuse it
  return mock.patch.multiple(
    engine, evaluate=patched, same_source_in_float64=lambda *_: None
  )


def _when_damped(engine, states):
  return states.parameter(engine.mjm, 'dof_damping') > 3


class _Case(fixture.TestCase):
  def setUp(self):
    super().setUp()
    self.enter_context(contextlib.chdir(self.folder))
    (self.folder / 'arm.xml').write_text(_ARM)
    self.mjm = mujoco.MjModel.from_xml_string(_ARM)

  def save(self, mjm=None, **fields):
    """Writes a recording by hand, as docs/inputs.md lays it out."""
    mjm = mjm or self.mjm
    starts = simulations.starts(mjm, _WORLDS)
    arrays = {k: v[None] for k, v in starts.items() if v.size}
    for name, values in fields.items():
      values = np.reshape(values, (_WORLDS, -1))
      arrays[f'world/{name}/columns'] = np.arange(values.shape[1])
      arrays[f'world/{name}/values'] = values
    np.savez('batch.npz', **arrays)
    return 'batch.npz'

  def results(self, *arguments, code):
    done = fixture.cli(*arguments, '--json=report.json')
    self.assertEqual(done.code, code, done.out + done.err)
    report = json.loads((self.folder / 'report.json').read_text())
    return report['results'], done.out

  def reduce(self, model, **options):
    options = {'backend': 'native32', 'levels': [1], **options}
    (result,) = mujoco_parity.reduce(model, 'bug.xml', **options).results
    return result


class ReduceTest(_Case):
  def test_a_recorder_of_mjwarp_whose_damping_is_capped(self):
    mjm = self.mjm
    m, d = simulations.on_warp(
      mjm, _WORLDS, {'dof_damping': _DAMPING}, steps=0, set_const=False
    )
    recorder = mujoco_parity.Recorder(mjm, m)
    recorder.record(d)
    step = mjw.step

    def capped(m, d):
      damping = m.dof_damping.numpy().copy()
      m.dof_damping.assign(np.minimum(damping, 3))
      step(m, d)
      m.dof_damping.assign(damping)

    with mock.patch.object(mjw, 'step', capped):
      result = self.reduce(
        mjm, backend='warp', levels=[2], states=recorder, budget=1e-3
      )
    (finding, *_), figures = result.findings, result.extra['reduction']
    self.assertEqual((finding.stage, finding.element), ('passive', 'dof elbow'))
    self.assertEqual((finding.world, figures['world']), (_ODD, _ODD))
    flat = mujoco.MjModel.from_xml_path('bug.xml')
    self.assertEqual(flat.dof_damping.tolist(), [1, 3.25])
    np.testing.assert_allclose(flat.key_qvel[0], d.qvel.numpy()[_ODD], 1e-6)

  def test_an_mjb_and_a_recording_are_enough(self):
    mujoco.mj_saveModel(self.mjm, 'arm.mjb')
    states = f'--states={self.save(dof_damping=_DAMPING)}'
    with _native_fault(_when_damped):
      (result,), out = self.results(
        'reduce', 'arm.mjb', states, _NATIVE, '--out=bug.xml', code=1
      )
      figures = result['extra']['reduction']
      (again,), _ = self.results(*shlex.split(figures['command'])[1:], code=1)
    self.assertEqual(again['findings'][0]['element'], 'dof elbow')
    self.assertEqual(figures['after']['joint'], 1)
    for text in (out, (self.folder / 'bug.md').read_text()):
      self.assertIn(f'of world {_ODD}', text)

  def test_a_world_has_its_own_mesh(self):
    spec = mujoco.MjSpec.from_string(_PEBBLE)
    states = self.save(
      spec.compile(), geom_dataid=[0, 0, 1, 0], dof_damping=_DAMPING[:, 1]
    )
    with _native_fault(_when_damped):
      with mock.patch('mujoco_parity.commands.reduce.passes.shrink'):
        self.reduce(spec, states=states)
    self.assertEqual(
      mujoco.MjModel.from_xml_path('bug.xml').mesh(0).name, 'large'
    )

  def test_a_finding_that_needs_stale_constants(self):
    def when_stale(engine, states):
      mass = states.parameter(engine.mjm, 'body_mass').sum(axis=1)
      return (mass > 1.01 * engine.mjm.body_subtreemass[0])[:, None]

    masses = self.mjm.body_mass * [[1], [1], [2], [1]]
    with _native_fault(when_stale):
      result = self.reduce('arm.xml', states=self.save(body_mass=masses))
    self.assertRegex(result.notes[-1], 'world 2 is saved.*stale body_subtree')
    self.assertEqual((result.verdict, result.extra), ('differs', {}))
    self.assertFalse((self.folder / 'bug.xml').exists())

  def test_a_finding_that_needs_the_batch(self):
    with _native_fault(lambda _, states: np.arange(len(states))[:, None] == 3):
      result = self.reduce('arm.xml', states=self.save())
    self.assertRegex(result.notes[-1], 'world 3 is saved.*rest of the batch')

  def test_a_spec_does_not_lose_its_file(self):
    spec = mujoco.MjSpec.from_file('arm.xml')
    with self.assertRaisesRegex(mujoco_parity.InputError, 'did not write it'):
      mujoco_parity.reduce(spec, 'arm.xml', backend='native32')
    self.assertEqual((self.folder / 'arm.xml').read_text(), _ARM)
    with _native_fault(_when_damped):
      for _ in range(2):  # its own model it may replace
        result = self.reduce(
          spec, override='dof_damping=4', finding=1, budget=1e-3
        )
        self.assertIsNone(result.extra['reduction']['world'])

  @parameterized.parameters(
    ({'save_trace': 'a.npz'}, 'option of reduce'),
    ({'backend': ['native32', 'warp']}, 'one backend'),
    ({'out': None}, 'must be a path'),
    ({'model': 7}, 'a model is a path'),
  )
  def test_bad_input(self, options, message):
    usual = {'model': 'arm.xml', 'out': 'bug.xml', 'backend': 'native32'}
    with self.assertRaisesRegex(mujoco_parity.InputError, message):
      mujoco_parity.reduce(**usual | options)


class OtherCommandsTest(_Case):
  def test_determinism_runs_the_first_world(self):
    engine = registry.find('native32')
    states = f'--states={self.save(dof_damping=_DAMPING)}'
    with mock.patch.object(
      engine, 'start', autospec=True, side_effect=engine.start
    ) as start:
      (result,), out = self.results(
        'determinism', 'arm.xml', states, _NATIVE, '--steps=7', '--rounds=1',
        '--html=page.html', code=0,
      )  # fmt: skip
    self.assertEqual((result['model'], result['states']), ('arm.xml', 7))
    self.assertIn('this is world 0', out)
    ran = {tuple(call.args[0].mjm.dof_damping) for call in start.call_args_list}
    self.assertEqual(ran, {(1.5, 0.5)})

  def test_sweep_varies_the_first_world(self):
    states = f'--states={self.save(dof_damping=_DAMPING)}'
    rows, out = self.results(
      'sweep', 'arm.xml', states, _NATIVE, '--duration=0.05', '--worlds=1',
      '--rounds=1', '--vary=dof_damping=default,1.5 0.5,1', code=0,
    )  # fmt: skip
    own, same, nominal = (
      r['extra']['error']['settling']['worst'] for r in rows
    )
    self.assertEqual(own, same)
    self.assertGreater(nominal, 2 * own)
    self.assertIn('this is world 0', out)
    self.assertIn('this is world 0', rows[-1]['notes'][0])

  def test_the_page_draws_the_world_of_the_finding(self):
    sizes = self.mjm.geom_size * np.reshape([1, 1, 2, 1], (-1, 1, 1))
    states = f'--states={self.save(dof_damping=_DAMPING, geom_size=sizes)}'
    with _native_fault(_when_damped):
      self.results(
        'check', 'arm.xml', states, _NATIVE, '--html=page.html', code=1
      )
    page = (self.folder / 'page.html').read_text()
    self.assertIn(f'sizes and meshes of world {_ODD}', page)
    (scene,) = json.loads(re.search(r'>(\{"figures".*?)</', page)[1])['scenes']
    corners = base64.b64decode(scene['geoms'][0]['shape']['vertices']['base64'])
    self.assertAlmostEqual(np.frombuffer(corners, '<f4').max(), 0.1, places=3)
    rollout, judged = scene['clips']
    self.assertLen(set(rollout['worlds']), 1)
    self.assertEqual(judged['worlds'], list(range(_WORLDS)))


if __name__ == '__main__':
  absltest.main()
