"""A script with a TorchScript network, against a task of mjlab's."""

import functools

from absl.testing import absltest
import torch

import mujoco_parity
from mujoco_parity.tasks import loading
from tests import fixture
from tests import mjlab_tasks

_SCRIPT = """
import pathlib, mujoco, numpy as np, torch

here = pathlib.Path(__file__).parent
model = mujoco.MjModel.from_xml_path(str(here / 'scene.xml'))
model.opt.timestep = 0.004
model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
data, policy = mujoco.MjData(model), torch.jit.load(here / 'policy.pt').eval()
action = np.zeros(1)
while True:
  obs = np.hstack([data.qpos, data.qvel[2], action])
  action = policy.forward(torch.tensor(obs[None]).float())[0].detach().numpy()
  data.ctrl = action
  mujoco.mj_step(model, data, 5)
"""


@functools.cache
def _task():
  return loading.load(mjlab_tasks.config(), device='cpu')


class ScriptTest(fixture.TestCase):
  def _found(self, script):
    torch.manual_seed(0)
    torch.jit.script(torch.nn.Linear(5, 1)).save(self.folder / 'policy.pt')
    (self.folder / 'scene.xml').write_text(mjlab_tasks.XML)
    (self.folder / 'play.py').write_text(script)
    report = mujoco_parity.diff(_task(), self.folder / 'play.py', mend=False)
    return report.verdict, [
      (f.field, f.relation, f.entries) for f in report.findings
    ]

  def test_a_sound_script_matches(self):
    self.assertEqual(self._found(_SCRIPT), ('match', []))

  def test_faults_are_named(self):
    script = _SCRIPT.replace('data.qvel[2]', '-data.qvel[2]')
    _, found = self._found(script.replace('= action\n', '= 0.5 * action\n'))
    self.assertCountEqual(
      found, [('hip_speed', 'sign', (3,)), ('ctrl', 'scale', (0,))]
    )


if __name__ == '__main__':
  absltest.main()
