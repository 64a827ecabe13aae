"""ONNX files and Brax's folders act as the networks that were saved."""

import functools
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
from brax.training.acme import running_statistics
from brax.training.acme import specs
from brax.training.agents.ppo import checkpoint as ppo_checkpoint
from brax.training.agents.ppo import networks as ppo_networks
import jax
import numpy as np
import onnx
import onnxruntime

from mujoco_parity import errors
from mujoco_parity.io import checkpoints
from tests import fixture

_RNG = np.random.default_rng(0)
_WEIGHTS = _RNG.standard_normal((5, 2), np.float32)
_OBSERVATION = {
  'privileged_state': _RNG.standard_normal((7, 9), np.float32),
  'state': _RNG.standard_normal((7, 5), np.float32),
}
_STATE = _OBSERVATION['state']
_SIGNATURE = checkpoints.Signature(_OBSERVATION, 'state', 2)
_PLAIN = '(float[1,5] obs) => (float[1,2] y)'


class OnnxTest(fixture.TestCase):
  def _load(self, header, body, signature=_SIGNATURE):
    model = onnx.parser.parse_model(
      f'<ir_version: 8, opset_import: ["": 17]> policy {header} {{ {body} }}'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(_WEIGHTS, 'w'))
    onnx.save(model, self.folder / 'policy.onnx')
    return checkpoints.load(self.folder / 'policy.onnx', signature)

  @parameterized.named_parameters(
    (
      'any_batch',
      '(float[N,5] obs) => (float[N,2] y)',
      'y = MatMul(obs, w)',
      1,
    ),
    ('batch_of_one', _PLAIN, 'y = MatMul(obs, w)', 1),
    ('no_batch', '(float[5] obs) => (float[2] y)', 'y = MatMul(obs, w)', 7),
    (
      'batch_in_a_constant',
      _PLAIN,
      's = Constant<value = int64[2] {1, 5}>() x = Reshape(obs, s) '
      'y = MatMul(x, w)',
      1,
    ),
    (
      'mixes_its_rows',
      _PLAIN,
      'm = ReduceMax<axes = [0]>(obs) x = Max(obs, m) y = MatMul(x, w)',
      7,
    ),
    (
      'unused_input',
      '(float[1,5] obs, float[1,1] time_step) => (float[1,2] y)',
      'y = MatMul(obs, w)',
      1,
    ),
  )
  def test_each_world_gets_its_own_actions(self, header, body, calls):
    policy = self._load(header, body)(7)
    session = onnxruntime.InferenceSession
    with mock.patch.object(
      session, 'run', autospec=True, side_effect=session.run
    ) as run:
      actions = policy(_OBSERVATION)
    np.testing.assert_allclose(actions, _STATE @ _WEIGHTS, atol=1e-5)
    self.assertEqual(run.call_count, calls)

  def test_recurrent_state_is_kept_for_each_world_and_starts_at_zero(self):
    network = self._load(
      '(float[1,5] obs, float[1,1,2] h_in, float[1,1,2] c_in) => '
      '(float[1,1,2] c_out, float[1,2] actions, float[1,1,2] h_out)',
      'x = MatMul(obs, w) h_out = Add(h_in, x) c_out = Sub(c_in, h_out) '
      'zero = Constant<value = int64[1] {0}>() '
      'actions = ReduceSum<keepdims = 0>(c_out, zero)',
    )
    for policy in (network(7), network(7)):
      for factor in (-1, -3, -6):
        np.testing.assert_allclose(
          policy(_OBSERVATION), factor * _STATE @ _WEIGHTS, atol=1e-4
        )

  @parameterized.parameters(
    (
      checkpoints.Signature(_OBSERVATION, 'privileged_state', 2),
      'takes 5 .* 9',
    ),
    (checkpoints.Signature(_STATE, None, 3), 'gives 2 actions.* has 3'),
  )
  def test_the_wrong_size_names_both(self, signature, message):
    with self.assertRaisesRegex(errors.InputError, message):
      self._load(_PLAIN, 'y = MatMul(obs, w)', signature)

  def test_an_input_that_nothing_feeds_is_refused(self):
    with self.assertRaisesRegex(errors.InputError, "input 'command'"):
      self._load(
        '(float[1,5] obs, float[1,5] command) => (float[1,2] y)',
        'x = Add(obs, command) y = MatMul(x, w)',
      )

  @parameterized.parameters(
    ('none.onnx', 'no such file'),
    ('text.onnx', 'cannot load .*text.onnx'),
    ('text.pkl', 'is not a checkpoint'),
    ('', 'holds no checkpoint'),
  )
  def test_what_is_no_checkpoint_is_named(self, name, message):
    for each in ('text.onnx', 'text.pkl'):
      (self.folder / each).write_text('not a network')
    with self.assertRaisesRegex(errors.InputError, message):
      checkpoints.load(self.folder / name, _SIGNATURE)


class BraxTest(fixture.TestCase):
  def _save(self, step, observation):
    """Saves as Brax's trainer does, and returns the network's actions."""
    shapes = jax.tree.map(
      lambda x: specs.Array(x.shape[-1:], np.dtype('float32')), observation
    )
    factory = functools.partial(
      ppo_networks.make_ppo_networks, policy_hidden_layer_sizes=(4,)
    )
    networks = factory(
      jax.tree.map(lambda x: x.shape[-1], observation),
      2,
      preprocess_observations_fn=running_statistics.normalize,
    )
    normalizer = running_statistics.update(
      running_statistics.init_state(shapes),
      jax.tree.map(lambda x: 3 * x + 1, observation),
    )
    parameters = normalizer, networks.policy_network.init(jax.random.key(step))
    config = ppo_checkpoint.network_config(shapes, 2, True, factory)
    ppo_checkpoint.save(self.folder / 'checkpoints', step, parameters, config)
    policy = ppo_networks.make_inference_fn(networks)(parameters, True)
    return policy(observation, None)[0]

  def test_the_last_checkpoint_of_a_run_acts_with_its_normalizer(self):
    self._save(900, _OBSERVATION)
    expected = self._save(1000, _OBSERVATION)
    policy = checkpoints.load(self.folder, _SIGNATURE)(7)
    np.testing.assert_allclose(policy(_OBSERVATION), expected, atol=1e-5)

  def test_an_observation_without_groups(self):
    expected = self._save(1, _STATE)
    path = self.folder / 'checkpoints' / '000000000001'
    policy = checkpoints.load(path, checkpoints.Signature(_STATE, None, 2))(7)
    np.testing.assert_allclose(policy(_STATE), expected, atol=1e-5)
    with self.assertRaisesRegex(errors.InputError, 'takes 5 .* has 4'):
      checkpoints.load(path, checkpoints.Signature(_STATE[:, :4], None, 2))


if __name__ == '__main__':
  absltest.main()
