"""Loads a trained network from the file that its trainer or exporter wrote.

Every kind of file becomes a `Network`: a function that starts a batch of
episodes and returns their policy, with its recurrent state at zero. A policy
takes the environment's observation and returns the deterministic actions. No
loader here unpickles anything but tensors and plain containers.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
import contextlib
import copy
import dataclasses
import importlib
import inspect
import itertools
import json
import os
import pathlib
import pickle
import re
from types import ModuleType
from typing import Any
import warnings
import zipfile

import numpy as np

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.core import threads

Observation = np.ndarray | Mapping[str, np.ndarray]
Policy = Callable[[Observation], np.ndarray]
# takes the number of episodes
Network = Callable[[int], Policy]

_KINDS = (
  'an ONNX file, a TorchScript file, a .pt file of rsl_rl or mjlab, a folder '
  'that Brax wrote, or FILE.py:NAME'
)
_BRAX_CONFIG = '*_network_config.json'
# batched inference is tested on this many worlds and steps before it is trusted
_TRIED_WORLDS, _TRIED_STEPS = 3, 3


@dataclasses.dataclass(frozen=True)
class Signature:
  """What an environment gives to a policy, and what it wants back.

  Attributes:
    observation: an example, with a row for each world.
    actor: the group that the policy reads; None if there is only one array.
    action_size: how many numbers an action has.
    trainer: the configuration that rsl_rl trains this task with, if known.
    note: is called with a warning when the loader has to assume something.
  """

  observation: Observation
  actor: str | None
  action_size: int
  trainer: Mapping[str, Any] | None = None
  note: Callable[[str], object] = warnings.warn

  def group(self, observation: Observation, name: str | None) -> np.ndarray:
    """Returns the group of this name if there is one, or else the actor's."""
    if isinstance(observation, Mapping):
      name = name if name in observation else self.actor
      observation = observation[str(name)]
    return np.asarray(observation, np.float32)

  def size(self, name: str | None = None) -> int:
    return int(np.prod(self.group(self.observation, name).shape[1:]))


def load(path: files.PathLike, signature: Signature) -> Network:
  """Returns the network in a checkpoint.

  Args:
    path: the checkpoint. If it is a folder of several, the last is taken.
    signature: describes the environment in which the network will act.

  Raises:
    InputError: if it cannot be read, or does not fit the environment.
  """
  path = pathlib.Path(path)
  if not path.exists():
    raise errors.InputError(f'cannot read {path}: no such file or folder')
  if path.is_dir():
    path = _latest(path)
  with _reading(path):
    network = _loader(path)(path, signature)
    example = _random_like(signature.observation, 1, np.random.default_rng(0))
    actions = network(1)(example)
  _require_size(path, 'gives', actions.size, 'actions', signature.action_size)
  return network


def trainer_of(framework: str, name: str | None) -> Mapping[str, Any] | None:
  """Returns the configuration of rsl_rl that a registered task trains with."""
  if framework != 'mjlab' or name is None:
    return None
  tasks = importlib.import_module('mjlab.tasks.registry')
  return dataclasses.asdict(tasks.load_rl_cfg(name))


def calling(
  function: Callable[..., Any], framework: str, device: str
) -> Callable[[Observation], Any]:
  """Returns a policy that calls a function as its own framework would.

  Args:
    function: takes a batch of observations. For Playground it may take a key
      too, and return the actions first of several results, as Brax's do.
    framework: 'mjlab', which has tensors, or 'playground', with JAX's arrays.
    device: the device of mjlab's environment.
  """
  if framework == 'mjlab':
    torch, tensordict = map(importlib.import_module, ('torch', 'tensordict'))

    def with_tensors(observation: Observation) -> Any:
      assert isinstance(observation, Mapping)
      tensors = tensordict.TensorDict(dict(observation)).clone().to(device)
      with torch.no_grad():
        return _first(function(tensors.auto_batch_size_(1)))

    return with_tensors

  import jax

  try:
    inspect.signature(function).bind(None)
    keys = None
  except TypeError:
    keys = map(jax.random.PRNGKey, itertools.count())

  def with_arrays(observation: Observation) -> Any:
    key = [next(keys)] if keys else []
    return _first(function(jax.device_put(observation), *key))

  return with_arrays


def _first(results: Any) -> Any:
  return results[0] if isinstance(results, tuple) else results


def _loader(path: pathlib.Path) -> Callable[[pathlib.Path, Signature], Network]:
  if path.is_dir():
    return _brax
  if path.suffix.lower() == '.onnx':
    return _onnx
  if zipfile.is_zipfile(path):
    with zipfile.ZipFile(path) as archive:
      names = {name.rpartition('/')[2] for name in archive.namelist()}
    if 'constants.pkl' in names:
      return _torchscript
    if 'data.pkl' in names:
      return _rsl_rl
  raise errors.InputError(f'{path} is not a checkpoint; give {_KINDS}')


def _latest(folder: pathlib.Path) -> pathlib.Path:
  """Returns the folder itself if it is a checkpoint, or else its last one."""
  if any(folder.glob(_BRAX_CONFIG)):
    return folder
  found = [
    *(config.parent for config in folder.glob(f'*/{_BRAX_CONFIG}')),
    *(config.parent for config in folder.glob(f'checkpoints/*/{_BRAX_CONFIG}')),
    *folder.glob('model_*.pt'),
  ]
  if not found:
    raise errors.InputError(f'{folder} holds no checkpoint; give {_KINDS}')
  return max(found, key=lambda p: [int(n) for n in re.findall(r'\d+', p.name)])


@contextlib.contextmanager
def _reading(path: pathlib.Path) -> Iterator[None]:
  """Turns a loader's error into one line that names the file."""
  try:
    yield
  except errors.InputError:
    raise
  except Exception as error:
    if errors.shortage(error):
      raise
    message = f'{type(error).__name__}: {errors.one_line(error)}'[:400]
    raise errors.InputError(
      errors.printable(f'cannot load {path}: {message}')
    ) from error


def _imported(module: str, package: str, path: pathlib.Path) -> ModuleType:
  try:
    return importlib.import_module(module)
  except ImportError as error:
    raise errors.InputError(
      f'{path} needs {module.partition(".")[0]}; run: pip install {package}'
    ) from error


def _require_size(
  path: pathlib.Path, verb: str, size: int, what: str, expected: int
) -> None:
  if size != expected:
    raise errors.InputError(
      f'the network in {path} {verb} {size} {what}, but the task has {expected}'
    )


# Networks that were exported for one world.


def _each(
  function: Callable[[np.ndarray], np.ndarray], observation: Observation
) -> Observation:
  if isinstance(observation, Mapping):
    return {name: function(each) for name, each in observation.items()}
  return function(observation)


def _random_like(
  observation: Observation, count: int, rng: np.random.Generator
) -> Observation:
  return _each(
    lambda each: rng.standard_normal((count, *each.shape[1:]), np.float32) / 4,
    observation,
  )


def _world_by_world(single: Network) -> Network:
  """Returns a network that gives each world a policy of its own."""

  def start(count: int) -> Policy:
    policies = [single(1) for _ in range(count)]
    return lambda observation: np.concatenate([
      policy(_each(lambda each, i=i: each[i : i + 1], observation))  # type: ignore[misc]
      for i, policy in enumerate(policies)
    ])  # fmt: skip

  return start


def _fastest(
  single: Network, candidates: Sequence[Network], signature: Signature
) -> Network:
  """Returns the first candidate that acts in a batch as each world would alone.

  An exported graph may hold its batch size in any constant, or mix the rows of
  a batch without an error. So a batch is used only where it is shown to work.

  Args:
    single: the network as it was saved, which is right for one world.
    candidates: the network, adapted to a batch in different ways.
    signature: of the environment.
  """
  rng, slow = np.random.default_rng(0), _world_by_world(single)
  inputs = [
    _random_like(signature.observation, _TRIED_WORLDS, rng)
    for _ in range(_TRIED_STEPS)
  ]
  expected = np.array(list(map(slow(_TRIED_WORLDS), inputs)))
  for candidate in candidates:
    with contextlib.suppress(Exception):  # each library has its own errors
      found = np.array(list(map(candidate(_TRIED_WORLDS), inputs)))
      near = 1e-4 * np.abs(expected).max()
      if found.shape == expected.shape and np.allclose(
        found, expected, 0, near
      ):
        return candidate
  return slow


def _with_worlds(shape: Sequence[int], count: int) -> list[int]:
  """Returns a recurrent state's shape, with `count` worlds on axis -2."""
  return [*shape[:-2], count, *shape[-1:]]


# ONNX.


def _onnx(path: pathlib.Path, signature: Signature) -> Network:
  """Loads an ONNX file.

  Each input is an observation, or a recurrent state that is fed from an output
  of the same size.
  """
  onnx = _imported('onnx', 'onnx onnxruntime', path)
  runtime = _imported('onnxruntime', 'onnx onnxruntime', path)
  model = onnx.load(path)
  weights = {each.name for each in model.graph.initializer}
  inputs = {
    each.name: each for each in model.graph.input if each.name not in weights
  }
  shapes = {
    each.name: [axis.dim_value or 1 for axis in each.type.tensor_type.shape.dim]
    for each in (*inputs.values(), *model.graph.output)
  }
  types = {
    name: onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type)
    for name, each in inputs.items()
  }
  outputs = [each.name for each in model.graph.output]
  action = next((name for name in outputs if 'action' in name), outputs[0])
  outputs.remove(action)
  groups = signature.observation
  observed = [n for n in inputs if isinstance(groups, Mapping) and n in groups]
  if signature.actor not in observed:
    others = [name for name in inputs if name not in observed]
    observed += [n for n in others if 'obs' in n][:1] or others[:1]
  for name in observed:
    size = int(np.prod(shapes[name][len(shapes[name]) > 1 :]))
    _require_size(path, 'takes', size, 'observations', signature.size(name))

  fed_by: dict[str, str] = {}
  needed = _needed_for(model.graph, action)
  for name in (name for name in inputs if name not in observed):
    free = [each for each in outputs if each not in fed_by.values()]
    # by name first, since an LSTM's two states have one shape
    free.sort(key=lambda each, name=name: _stem(each) != _stem(name))  # type: ignore[misc]
    alike = [each for each in free if shapes[each][-1:] == shapes[name][-1:]]
    if name in needed and not alike:
      raise errors.InputError(
        f'the network in {path} has an input {name!r} that is neither a group '
        'of the observation nor a recurrent state that an output returns'
      )
    if name in needed:
      fed_by[name] = alike[0]

  def network(graph: Any, fixed: bool) -> Network:
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # errors are raised too
    options.intra_op_num_threads = 1 if fixed else threads.count()
    # between two calls, the physics needs the cores
    options.add_session_config_entry('session.intra_op.allow_spinning', '0')
    session = runtime.InferenceSession(
      graph.SerializeToString(), options, ['CPUExecutionProvider']
    )

    def start(count: int) -> Policy:
      sized = {
        name: shape if fixed else _with_worlds(shape, count)
        for name, shape in shapes.items()
      }
      feed = {name: np.zeros(sized[name], types[name]) for name in inputs}

      def policy(observation: Observation) -> np.ndarray:
        for name in observed:
          shape = shapes[name] if fixed else [count, *shapes[name][1:]]
          values = signature.group(observation, name).reshape(shape)
          feed[name] = values.astype(types[name], copy=False)
        actions, *states = session.run([action, *fed_by.values()], feed)
        feed.update(zip(fed_by, states, strict=True))
        return actions.reshape(count, -1)

      return policy

    return start

  candidates = []
  for reshapes in (False, True):
    with contextlib.suppress(Exception):  # the runtime may refuse the rewrite
      candidates.append(network(_any_batch(onnx, model, reshapes), False))
  return _fastest(network(model, True), candidates, signature)


def _stem(name: str) -> str:
  """Returns what `h_in` and `h_out`, or `h` and `next_h`, have in common."""
  return re.sub(r'(^|_)(in|out|input|output|next|new|prev)(?=_|$)|_', '', name)


def _needed_for(graph: Any, output: str) -> set[str]:
  """Returns the names of the values that an output is computed from."""
  needed = {output}
  for node in reversed(graph.node):
    if needed.intersection(node.output):
      needed.update(node.input)
  return needed


def _any_batch(onnx: Any, model: Any, reshapes: bool) -> Any:
  """Returns a copy with no fixed batch size in its inputs and outputs.

  With `reshapes`, the size is also taken out of each `Reshape`.
  """
  model = copy.deepcopy(model)
  graph = model.graph
  del graph.value_info[:]
  for value in (*graph.input, *graph.output):
    for axis in value.type.tensor_type.shape.dim:
      if axis.dim_value == 1:
        axis.Clear()
  constants = {each.name: each for each in graph.initializer} | {
    node.output[0]: node.attribute[0].t
    for node in graph.node
    if node.op_type == 'Constant'
  }
  targets = {node.input[1] for node in graph.node if node.op_type == 'Reshape'}
  for name in targets & constants.keys() if reshapes else ():
    shape = onnx.numpy_helper.to_array(constants[name]).copy()
    if len(shape) > 1 and shape[0] == 1:
      shape[0] = 0 if -1 in shape else -1  # 0 keeps the size of the input
      own_name = constants[name].name
      constants[name].CopyFrom(onnx.numpy_helper.from_array(shape, own_name))
  return model


# PyTorch.


def _torchscript(path: pathlib.Path, signature: Signature) -> Network:
  """Loads TorchScript, with recurrent state in buffers as rsl_rl exports it."""
  torch = _imported('torch', 'torch', path)
  saved = torch.jit.load(path, map_location='cpu').eval()
  if hasattr(saved, 'reset'):
    saved.reset()

  def acting(module: Any) -> Policy:
    def policy(observation: Observation) -> np.ndarray:
      values = torch.tensor(signature.group(observation, None))
      with torch.no_grad():
        actions = _first(module(values))
      return actions.numpy().reshape(len(values), -1)

    return policy

  def fresh() -> Any:
    with torch.no_grad():
      return copy.deepcopy(saved)

  used = fresh()
  try:
    acting(used)(
      _random_like(signature.observation, 1, np.random.default_rng(0))
    )
  except RuntimeError:
    # a module does not declare its input, but its first matrix shows the size
    for first in [each for each in saved.parameters() if each.ndim == 2][:1]:
      _require_size(
        path, 'takes', first.shape[1], 'observations', signature.size()
      )
    raise
  before = dict(saved.named_buffers())
  recurrent = [
    name
    for name, after in used.named_buffers()
    if not torch.equal(after, before[name])
  ]

  def batched(count: int) -> Policy:
    module = fresh()
    for name in recurrent:
      *owners, leaf = name.split('.')
      owner = module
      for each in owners:
        owner = getattr(owner, each)
      shape = _with_worlds(before[name].shape, count)
      setattr(owner, leaf, before[name].expand(shape).clone())
    return acting(module)

  return _fastest(lambda _: acting(fresh()), [batched], signature)


# the prefixes of the actor's weights before rsl_rl 4, and what they are now
_OLD_PREFIXES = {
  'actor.': 'mlp.',
  'student.': 'mlp.',
  'actor_obs_normalizer.': 'obs_normalizer.',
  'student_obs_normalizer.': 'obs_normalizer.',
  'memory_a.': 'rnn.',
  'memory_s.': 'rnn.',
}


def _actor_weights(path: pathlib.Path) -> dict[str, Any]:
  """Returns the actor's tensors, by the names that rsl_rl gives them now."""
  torch = _imported('torch', 'torch', path)
  try:
    # the loaders of rsl_rl's and mjlab's runners would unpickle anything
    saved = torch.load(path, map_location='cpu', weights_only=True)
  except pickle.UnpicklingError as error:
    raise errors.InputError(
      f'{path} holds Python objects besides tensors, and loading those can run '
      'any code; export the policy to ONNX or TorchScript, or load it yourself '
      'and pass the function'
    ) from error
  saved = saved if isinstance(saved, Mapping) else {}
  weights = {
    new + name.removeprefix(old): value
    for name, value in saved.get('model_state_dict', {}).items()
    for old, new in _OLD_PREFIXES.items()
    if name.startswith(old)
  }
  for name, value in saved.get('obs_norm_state_dict', {}).items():
    weights[f'obs_normalizer.{name}'] = value
  weights |= saved.get('student_state_dict', saved.get('actor_state_dict', {}))
  if 'mlp.0.weight' not in weights:
    raise errors.InputError(f'{path} has no actor of rsl_rl; give {_KINDS}')
  return weights


def _trainer(path: pathlib.Path, signature: Signature) -> Mapping[str, Any]:
  """Returns the configuration that the trainer left, or else the task's."""
  beside = path.parent / 'params' / 'agent.yaml'
  if not beside.exists():
    if signature.trainer is not None:
      return signature.trainer
    signature.note(
      f"warning: {path} does not name its activation, so it runs with rsl_rl's "
      "default, ELU; the trainer's params/agent.yaml beside it would tell"
    )
    return {'actor': {'activation': 'elu'}}
  yaml = _imported('yaml', 'pyyaml', path)

  class Loader(yaml.SafeLoader):  # type: ignore[name-defined]
    """Reads tuples too, and nothing else of Python."""

  Loader.add_constructor(
    'tag:yaml.org,2002:python/tuple', Loader.construct_yaml_seq
  )
  return yaml.load(beside.read_bytes(), Loader)


def _rsl_rl(path: pathlib.Path, signature: Signature) -> Network:
  """Loads rsl_rl's actor: sizes from its weights, the rest from its config."""
  weights, trainer = _actor_weights(path), _trainer(path, signature)
  torch = _imported('torch', 'torch', path)
  utils = _imported('rsl_rl.utils', 'rsl-rl-lib', path)
  tensordict = _imported('tensordict', 'rsl-rl-lib', path)
  role = 'student' if 'student' in trainer else 'actor'
  config = trainer.get(role) or trainer['policy']
  listed = trainer.get('obs_groups') or {}
  groups = list(listed.get(role) or listed.get('policy') or ['actor'])

  def tensors(observation: Observation) -> Any:
    arrays = {n: torch.tensor(signature.group(observation, n)) for n in groups}
    return tensordict.TensorDict(arrays, [len(arrays[groups[0]])])

  layers = [
    value.shape
    for name, value in weights.items()
    if re.fullmatch(r'mlp\.\d+\.weight', name)
  ]
  arguments = {
    'hidden_dims': [rows for rows, _ in layers[:-1]],
    'activation': config['activation'],
    'obs_normalization': 'obs_normalizer._mean' in weights,
    'distribution_cfg': copy.deepcopy(config.get('distribution_cfg')),
  }
  kind, takes = 'MLPModel', layers[0][1]
  if recurrent := [n for n in weights if n.startswith('rnn.rnn.weight_hh')]:
    gates, width = weights[recurrent[0]].shape
    kind, takes = 'RNNModel', weights['rnn.rnn.weight_ih_l0'].shape[1]
    arguments['rnn_type'] = 'lstm' if gates == 4 * width else 'gru'
    arguments |= {'rnn_hidden_dim': width, 'rnn_num_layers': len(recurrent)}
  if config.get('cnn_cfg'):
    kind, arguments['cnn_cfg'] = config['class_name'], config['cnn_cfg']
  else:
    has = sum(map(signature.size, groups))
    _require_size(path, 'takes', takes, 'observations', has)
  distribution = (arguments['distribution_cfg'] or {}).get('class_name', '')
  for name in (kind, distribution):
    if not re.fullmatch(r'\w*|(rsl_rl|mjlab)\.[\w.:]+', name):
      raise errors.InputError(
        f'the configuration of {path} names the class {name!r}, which is not '
        "rsl_rl's or mjlab's; load the policy yourself and pass the function"
      )
  if not re.search('Heteroscedastic|Beta', distribution):
    _require_size(
      path, 'gives', layers[-1][0], 'actions', signature.action_size
    )
  with torch.random.fork_rng(devices=[]):  # new layers draw random weights
    actor = utils.resolve_callable(kind)(
      tensors(signature.observation),
      {role: groups},
      role,
      signature.action_size,
      **arguments,
    )
  # deterministic actions need neither the noise nor the normalizer's count
  unused = re.compile(r'distribution\.|(log_)?std$|obs_normalizer\.count')
  actor.load_state_dict(
    {k: v for k, v in actor.state_dict().items() if unused.match(k)}
    | {k: v for k, v in weights.items() if not unused.match(k)}
  )
  actor.eval()
  limit = trainer.get('clip_actions') or np.inf

  def start(count: int) -> Policy:
    del count  # the recurrent state takes its size from the first observation
    own = copy.deepcopy(actor)

    def policy(observation: Observation) -> np.ndarray:
      with torch.no_grad():
        return own(tensors(observation)).numpy().clip(-limit, limit)

    return policy

  return start


# Brax.


def _brax(path: pathlib.Path, signature: Signature) -> Network:
  """Loads Brax's checkpoint: an Orbax folder and its networks' config."""
  saving = _imported('brax.training.checkpoint', 'brax', path)
  import jax
  from ml_collections import config_dict

  config_path = next(path.glob(_BRAX_CONFIG))
  agent = config_path.name.partition('_')[0]
  if agent not in ('ppo', 'sac'):
    raise errors.InputError(
      f"{path} is a checkpoint of Brax's {agent}, and only those of ppo and "
      'sac can be read; load the policy yourself and pass the function'
    )
  networks = importlib.import_module(f'brax.training.agents.{agent}.networks')
  # Brax's own `load_config` fails on an initializer that was saved as null, and
  # a trained network needs none.
  config = json.loads(config_path.read_bytes())
  arguments = {
    name: value
    for name, value in config['network_factory_kwargs'].items()
    if 'kernel_init' not in name
  }
  if 'activation' in arguments:
    arguments['activation'] = saving.networks.ACTIVATION[
      arguments['activation']
    ]
  group = arguments.get('policy_obs_key', 'state')
  sizes = config['observation_size']
  grouped = isinstance(sizes, dict) and 'shape' not in sizes
  if grouped:
    sizes = {name: _saved_size(each) for name, each in sizes.items()}
  else:
    sizes = _saved_size(sizes)
  takes = sizes[group] if grouped else sizes
  _require_size(path, 'takes', takes, 'observations', signature.size(group))
  config |= {'network_factory_kwargs': arguments, 'observation_size': sizes}
  built = saving.get_network(
    config_dict.create(**config), getattr(networks, f'make_{agent}_networks')
  )
  parameters = saving.load(os.path.abspath(path))[:2]
  make_policy = networks.make_inference_fn(built)
  act = jax.jit(lambda p, x: make_policy(p, deterministic=True)(x, None)[0])
  parameters = jax.device_put(parameters)

  def policy(observation: Observation) -> np.ndarray:
    values = signature.group(observation, group)
    return np.asarray(act(parameters, {group: values} if grouped else values))

  return lambda _: policy


def _saved_size(saved: Any) -> int:
  """Reads a size, a shape or an array's specification, as Brax saves each."""
  shape = saved['shape'] if isinstance(saved, dict) else saved
  return int(np.prod(shape))
