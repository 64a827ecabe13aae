"""rsl_rl's checkpoints and exports act as the networks that were saved."""

import argparse
import dataclasses

from absl.testing import absltest
from absl.testing import parameterized
import numpy as np
from rsl_rl import models
import tensordict
import torch
import yaml

from mujoco_parity import errors
from mujoco_parity.io import checkpoints
from tests import fixture

_RNG = np.random.default_rng(0)
_STEPS = [
  {
    'critic': _RNG.standard_normal((7, 9), np.float32),
    'actor': _RNG.standard_normal((7, 5), np.float32),
  }
  for _ in range(3)
]
_TRAINER = {
  'actor': {
    'activation': 'tanh',
    'distribution_cfg': {'class_name': 'GaussianDistribution'},
  },
  'obs_groups': {'actor': ('actor',)},
}
_SIGNATURE = checkpoints.Signature(_STEPS[0], 'actor', 2, _TRAINER)


def _tensors(observation):
  return tensordict.TensorDict(observation, [7])


def _actor(rnn_type=None):
  """Returns a network with a normalizer that has learnt something."""
  torch.manual_seed(0)
  kind, more = models.MLPModel, {}
  if rnn_type:
    kind = models.RNNModel
    more = {'rnn_type': rnn_type, 'rnn_hidden_dim': 3, 'rnn_num_layers': 2}
  example, noise = _tensors(_STEPS[0]), {'class_name': 'GaussianDistribution'}
  groups = _TRAINER['obs_groups']
  actor = kind(example, groups, 'actor', 2, (4, 6), 'tanh', True, noise, **more)
  actor.update_normalization(example * 3 + 1)
  return actor.eval()


class TorchTest(fixture.TestCase):
  def _save(self, actor, kind):
    path = self.folder / ('policy.onnx' if kind == 'onnx' else 'model_10.pt')
    if kind == 'rsl_rl':
      torch.save({'actor_state_dict': actor.state_dict(), 'iter': 10}, path)
    elif kind == 'torchscript':
      torch.jit.script(actor.as_jit()).save(path)
    else:
      module = actor.as_onnx(verbose=False)
      names = dict(
        input_names=module.input_names, output_names=module.output_names
      )
      inputs = module.get_dummy_inputs()
      torch.onnx.export(module, inputs, path, dynamo=False, **names)
    return path

  def assert_acts_as(self, network, actor, limit=np.inf):
    with torch.no_grad():
      expected = [actor(_tensors(each)).numpy() for each in _STEPS]
    for policy in (network(7), network(7)):
      np.testing.assert_allclose(
        list(map(policy, _STEPS)), np.clip(expected, -limit, limit), atol=1e-5
      )

  @parameterized.product(
    kind=('rsl_rl', 'torchscript', 'onnx'), rnn_type=(None, 'gru', 'lstm')
  )
  def test_it_acts_with_its_normalizer_and_its_memory(self, kind, rnn_type):
    path = self._save(actor := _actor(rnn_type), kind)
    self.assert_acts_as(checkpoints.load(path, _SIGNATURE), actor)

  @parameterized.parameters('rsl_rl', 'torchscript')
  def test_the_wrong_size_names_both(self, kind):
    path = self._save(_actor(), kind)
    for change, message in (
      ({'observation': {'actor': _STEPS[0]['critic']}}, 'takes 5 .* has 9'),
      ({'action_size': 3}, 'gives 2 actions.* has 3'),
    ):
      with self.assertRaisesRegex(errors.InputError, message):
        checkpoints.load(path, dataclasses.replace(_SIGNATURE, **change))

  def test_the_configuration_beside_a_checkpoint_comes_first(self):
    self._save(actor := _actor(), 'rsl_rl')
    (self.folder / 'model_9.pt').write_text('an earlier one')
    (self.folder / 'params').mkdir()
    text = yaml.dump(_TRAINER | {'clip_actions': 0.05})
    (self.folder / 'params' / 'agent.yaml').write_text(text)
    other = {'actor': {'activation': 'relu'}}
    signature = dataclasses.replace(_SIGNATURE, trainer=other)
    self.assert_acts_as(checkpoints.load(self.folder, signature), actor, 0.05)

  def test_the_names_of_an_older_rsl_rl(self):
    actor = _actor('lstm')
    old = {
      name.replace('mlp.', 'actor.')
      .replace('obs_normalizer.', 'actor_obs_normalizer.')
      .replace('rnn.rnn.', 'memory_a.rnn.')
      .replace('distribution.std_param', 'std'): value
      for name, value in actor.state_dict().items()
    }
    torch.save({'model_state_dict': old}, path := self.folder / 'old.pt')
    self.assert_acts_as(checkpoints.load(path, _SIGNATURE), actor)

  def test_an_object_is_not_unpickled(self):
    saved = {'actor_state_dict': _actor().state_dict()}
    torch.save(saved | {'infos': argparse.Namespace()}, self.folder / 'a.pt')
    with self.assertRaisesRegex(errors.InputError, 'holds Python objects'):
      checkpoints.load(self.folder / 'a.pt', _SIGNATURE)


if __name__ == '__main__':
  absltest.main()
