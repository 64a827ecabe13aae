"""A MuJoCo Playground environment as a Task."""

from collections.abc import Callable, Iterator, Mapping, Sequence
import contextlib
import copy
import functools
import threading
from typing import Any, NamedTuple

from brax.envs.wrappers import training
import jax
import mujoco
from mujoco_playground import registry as tasks
from mujoco_playground import wrapper
from mujoco_playground.config import dm_control_suite_params
from mujoco_playground.config import locomotion_params
from mujoco_playground.config import manipulation_params
import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.core import change
from mujoco_parity.core import parameters
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend as backend_lib
from mujoco_parity.engines import console
from mujoco_parity.engines import cpu
from mujoco_parity.engines import interface
from mujoco_parity.engines import registry
from mujoco_parity.engines import simulation
from mujoco_parity.engines.mjx import engine as mjx_engine
from mujoco_parity.engines.mjx import private
from mujoco_parity.engines.mjx import simulation as mjx_simulation
from mujoco_parity.io import models
from mujoco_parity.io import programs
from mujoco_parity.tasks import swap as swap_lib
from mujoco_parity.tasks import task as task_lib
from mujoco_parity.tasks.playground import physics as physics_lib
from mujoco_parity.tasks.playground import pieces
from mujoco_parity.tasks.playground import terms
from mujoco_parity.tasks.playground import wrappers

_IMPLS = {'warp': 'warp', 'mjx_warp': 'warp', 'mjx': 'jax'}
_BACKENDS = {'warp': 'mjx_warp', 'jax': 'mjx'}
_USUAL_WORLDS, _USUAL_STEPS = 8192, 1000  # of Playground's own configurations
_NOISE_GROUPS = ('noise_config', 'obs_noise')


@functools.cache
def _device(impl: str, name: str | None) -> Any:
  """Returns JAX's device, having checked that the engine is installed."""
  registry.require(_BACKENDS[impl])
  return backend_lib.pick_device(name, mjx_engine.devices())


@contextlib.contextmanager
def _running(
  impl: str, device: str | None, label: str, when: str
) -> Iterator[None]:
  """Selects the device, and keeps the framework and its engine quiet."""
  chosen = _device(impl, device)
  quiet = console.captured()
  if impl == 'warp':
    from mujoco_parity.engines.warp import runtime  # Warp is optional

    on_warp = runtime.find_device('cpu' if chosen.platform == 'cpu' else device)
    quiet = runtime.running(on_warp, private.WARP_PACKAGE)
  with (
    quiet,
    models.quiet(),
    mjx_engine.compilation_cached(),
    private.wide_masks(),
    jax.default_device(chosen),
    programs.blaming(label, when),
  ):
    yield


def stock() -> list[str]:
  return list(tasks.ALL_ENVS)


def registered(name: str, backend: str | None, device: str | None) -> 'Task':
  """Returns a stock task, with the randomizer and the batch of its trainer."""
  label = f'playground:{name}'
  if name not in tasks.ALL_ENVS:
    raise errors.unknown('task of Playground', name, tasks.ALL_ENVS)
  config = tasks.get_default_config(name)
  own = config.get('impl', 'jax')  # MJX's default, for a task with no choice
  impl = _IMPLS.get(backend or '', own)
  if impl != own and 'impl' not in config:
    raise errors.InputError(
      f"{label} has no `impl`, and runs only on MJX's own"
    )
  with _running(impl, device, label, 'when it was built'):
    env = tasks.load(name, config, {'impl': impl} if impl != own else None)
    randomizer = tasks.get_domain_randomizer(name)
  return Task(env, label, device, name, randomizer)


def given(
  env: Any, label: str | None, backend: str | None, device: str | None
) -> 'Task':
  """Returns the user's own environment, wrapped or not, as it is."""
  # the wrapper for rsl_rl has no step(state, action); what it holds does
  env = next(
    each for each in wrappers.layers(env) if hasattr(each, 'unwrapped')
  )
  bare = wrappers.layers(env)[-1]
  label = label or type(bare).__name__
  if backend in _IMPLS and _IMPLS[backend] != bare.mjx_model.impl.value:
    env = _on_impl(env, _IMPLS[backend], device, label)
  return Task(env, label, device)


def _on_impl(env: Any, impl: str, device: str | None, label: str) -> Any:
  """Returns a copy of an environment whose models are of the other impl."""
  env = wrappers.copied(env)
  bare = wrappers.layers(env)[-1]
  with _running(impl, device, label, f'with impl={impl!r}'):
    reader = mjx_simulation.Reader(bare.mj_model, bare.mjx_model)
    fresh = mjx_engine.mjx.put_model(reader.as_it_runs(), impl=impl)
    if layer := wrappers.find(env, wrappers.Randomizing):
      own = reader.changed(wrappers.model(env))
      axes = jax.tree.map(lambda _: None, fresh)
      worlds = {
        name: 0
        for name, leaf in own.items()
        if leaf.size > np.size(parameters.get(bare.mj_model, name))
      }
      layer._mjx_model_v = fresh.tree_replace(own)
      layer._in_axes = axes.tree_replace(worlds)
    bare._mjx_model = fresh.tree_replace(reader.changed(bare.mjx_model))
  bare._config = copy.deepcopy(bare._config)
  if 'impl' in bare._config:
    bare._config.impl = impl
  return env


def live(env: Any, state: Any = None) -> simulation.Live:
  """Returns what runs in an environment, wrapped or not, and its data."""
  if state is None:  # the wrapper for rsl_rl keeps its own
    state = vars(env).get('env_state')
  data = getattr(state, 'data', None) if hasattr(state, 'obs') else state
  if isinstance(data, physics_lib.Data):
    raise errors.InputError(
      'this state was made by on_mujoco; give one of the environment itself'
    )
  if data is None:
    raise errors.InputError(
      'a Playground environment keeps no state: give the one that its step '
      'returned, as in check_simulation(env, state)'
    )
  mjm = wrappers.layers(env)[-1].mj_model
  return simulation.Live(mjm, wrappers.model(env), data)


@contextlib.contextmanager
def swapped(env: Any, physics: swap_lib.Physics) -> Iterator[Any]:
  """Yields a copy of an environment and its wrappers, on another engine."""
  if not hasattr(env, 'unwrapped'):
    raise errors.InputError(
      f'a {type(env).__name__} has compiled its steps already; give on_mujoco '
      'the environment, and wrap what it yields'
    )
  bare = wrappers.layers(env)[-1]
  reader = mjx_simulation.Reader(bare.mj_model, bare.mjx_model)
  swap = swap_lib.Swap(reader.as_it_runs(), reader.backend, physics)
  # the caller's own code may read any array that mjx.Data offers openly
  public = swap_lib.OUTPUTS & mjx_engine.mjx.Data.__dataclass_fields__.keys()
  outputs = public | _outline(bare, reader).outputs
  host = physics_lib.Host(reader, swap)
  with physics_lib.installed():
    yield _standing_on(env, physics_lib.StandIn(reader, host, outputs))


def _standing_on(env: Any, stand_in: physics_lib.StandIn) -> Any:
  # each layer, since the randomizing wrapper calls the innermost directly
  env = wrappers.copied(env)
  for layer in wrappers.layers(env):
    layer.reset = stand_in.wrap(layer.reset)
    layer.step = stand_in.wrap(layer.step)
  return env


class _Outline(NamedTuple):
  """What a trace of an environment shows, without any engine's code in it.

  Attributes:
    outputs: those of the physics that it reads.
    observation: its shapes.
    data: the shapes of its mjx.Data, with the capacities.
  """

  outputs: set[str]
  observation: Any
  data: Any


def _outline(
  env: Any, reader: mjx_simulation.Reader, keys: Any = None
) -> _Outline:
  stand_in = physics_lib.StandIn(reader)
  env = _standing_on(env, stand_in)

  def episode(keys: Any) -> Any:
    state = env.reset(keys)
    actions = jax.numpy.zeros((*keys.shape[:-1], env.action_size))
    return env.step(state, actions).obs

  keys = jax.random.PRNGKey(0) if keys is None else keys
  observation = jax.eval_shape(episode, keys)
  return _Outline(stand_in.reads & swap_lib.OUTPUTS, observation, stand_in.made)


class Task(task_lib.Task):
  """Runs an environment within the wrappers that Brax's trainers put on it."""

  framework = 'playground'
  runs_side_by_side = True

  def __init__(
    self,
    env: Any,
    label: str,
    device: str | None,
    name: str | None = None,
    randomizer: Callable[..., Any] | None = None,
  ) -> None:
    self._given, self._bare = env, wrappers.layers(env)[-1]
    self.label, self.name, self._randomizer = label, name, randomizer
    self._reader = mjx_simulation.Reader(
      self._bare.mj_model, self._bare.mjx_model
    )
    self._mjm = self._reader.as_it_runs()
    self.backend, self.device = (
      self._reader.backend,
      device or self._reader.device,
    )
    self._config = getattr(self._bare, '_config', {})
    trainer = _trainer_config(name, self._bare.mjx_model.impl.value)
    timer = wrappers.find(env, training.EpisodeWrapper)
    settings = {**self._config, **trainer, **(vars(timer) if timer else {})}
    self._length = settings.get('episode_length', _USUAL_STEPS)
    self._repeat = settings.get('action_repeat', 1)
    self.substeps = self._bare.n_substeps * self._repeat
    self.episode_steps = -(-self._length // self._repeat)
    self.worlds = trainer.get('num_envs', _USUAL_WORLDS)
    if layer := wrappers.find(env, wrappers.Randomizing):
      self.worlds = max(map(len, wrappers.varied(layer).values()), default=1)
    self._key = trainer.get('network_factory', {}).get(
      'policy_obs_key', 'state'
    )
    self._programs: dict[Any, _Program] = {}
    self._outline: _Outline | None = None
    self._lock = threading.RLock()

  @property
  def env(self) -> Any:
    return self._bare

  @property
  def mjm(self) -> mujoco.MjModel:
    return self._mjm

  @property
  def action_size(self) -> int:
    return self._given.action_size

  @functools.cached_property
  def actor(self) -> str | None:
    with self.context('in reset'):
      # the environment's own answer would trace all of MJX
      known = self._outline
      sizes = known.observation if known else self._bare.observation_size
    if not isinstance(sizes, Mapping):
      return None
    return self._key if self._key in sizes else next(iter(sizes))

  @contextlib.contextmanager
  def context(self, when: str) -> Iterator[None]:
    """Is for all that may trace or compile, which one thread does at a time."""
    impl = self._bare.mjx_model.impl.value
    with self._lock, _running(impl, self.device, self.label, when):
      yield

  @contextlib.contextmanager
  def compiled_context(self, when: str) -> Iterator[None]:
    """Is enough for compiled steps on another engine, and costs far less."""
    device = _device(self._bare.mjx_model.impl.value, self.device)
    with jax.default_device(device), programs.blaming(self.label, when):
      yield

  def _batch(self, count: int, seed: int) -> tuple[Any, dict[int, Any], Any]:
    """Returns the wrapped environment, its worlds' values, and their keys."""
    for_reset, for_worlds = jax.random.split(jax.random.PRNGKey(seed))
    env = self._given
    if not wrappers.find(env, wrappers.BATCHING):
      randomize = self._randomizer and functools.partial(
        self._randomizer, rng=jax.random.split(for_worlds, count)
      )
      env = wrapper.wrap_for_brax_training(
        env, self._length, self._repeat, randomize
      )
    values = {}
    if layer := wrappers.find(env, wrappers.Randomizing):
      # a user's wrapper has its worlds already, and seeds take them in turn
      values = {
        index: leaf[(seed * count + np.arange(count)) % len(leaf)]
        for index, leaf in wrappers.varied(layer).items()
      }
    return (
      wrappers.with_worlds(env, values),
      values,
      jax.random.split(for_reset, count),
    )

  def start(
    self,
    count: int,
    seed: int,
    physics: task_lib.Physics | None = None,
    noise: bool = True,
  ) -> 'Episodes':
    with self.context('when it was traced'):
      env, values, keys = self._batch(count, seed)
      if (key := (count, physics is None, noise)) not in self._programs:
        stand_in = None
        if physics is not None:
          self._outline = self._outline or _outline(env, self._reader, keys)
          outputs = self._outline.outputs
          stand_in = physics_lib.StandIn(self._reader, outputs=outputs)
        self._programs[key] = _Program(
          env if noise else _noiseless(env), stand_in
        )
      model = wrappers.model(env)
    swap = physics and swap_lib.Swap(self.mjm, self.backend, physics)
    return Episodes(self, self._programs[key], swap, model, values, keys)

  def running(
    self, count: int, seed: int
  ) -> tuple[task_lib.Episodes, simulation.Live]:
    try:
      # on CPU MuJoCo, since a step of MJX takes minutes to compile
      episodes = self.start(count, seed, cpu.Engine)
      assert self._outline is not None
      data = self._outline.data  # only its capacities are read
    except swap_lib.UnfilledError:
      episodes = self.start(count, seed)
      data = episodes.state.data
    return episodes, simulation.Live(self._bare.mj_model, episodes.model, data)

  def edits(self, model: Any, count: int) -> dict[str, Any]:
    """Returns how the worlds of a batch's mjx.Model differ from `mjm`."""
    own = jax.device_get(self._reader.changed(model))
    return self._reader.edits_in(own.items(), count, True)

  def _drawn(self, count: int) -> dict[str, Any]:
    with self.context('when it was randomized'):
      return self.edits(wrappers.model(self._batch(count, 0)[0]), count)

  def is_reward(self, metric: str) -> bool:
    scales = self._config.get('reward_config', {}).get('scales', {})
    return metric.startswith('reward/') or metric in scales

  def observation_terms(self) -> dict[str, slice]:
    actor = self.actor

    def observe() -> Any:
      found = self._bare.reset(jax.random.PRNGKey(0)).obs
      return found if actor is None else found[actor]

    with self.context('in reset'):
      return terms.of(observe)

  def backend_for(self, name: str) -> str:
    return _BACKENDS[_IMPLS[name]] if name in _IMPLS else name

  def style(self, settings: Sequence[change.Setting]) -> list[str]:
    """Playground's configuration has no solver options, so they are code."""
    lines = list(change.python(settings, 'env.mj_model'))
    if lines:
      put = 'mjx.put_model(env.mj_model, impl=env.mjx_model.impl)'
      lines.append(f'env._mjx_model = {put}')
    for name, _, after in settings:
      if name == 'opt.timestep':
        lines.append(f'env._sim_dt = {after}')
      elif name == f'{change.PREFIX}matmul_precision':
        lines.append(
          f"jax.config.update('jax_default_matmul_precision', {after!r})"
        )
      elif name.startswith(change.PREFIX):
        option = f'opt._impl.{name.removeprefix(change.PREFIX)}'
        replaced = f'env.mjx_model.tree_replace({{{option!r}: {after}}})'
        lines.append(f'env._mjx_model = {replaced}')
    made = f'registry.load({self.name!r})' if self.name else 'making env'
    return [f'# after {made}, before any wrapper', *lines] if lines else []


def _trainer_config(name: str | None, impl: str) -> Mapping[str, Any]:
  """Returns the settings that Playground publishes for PPO on a stock task."""
  for suite, params in (
    (tasks.manipulation, manipulation_params),
    (tasks.locomotion, locomotion_params),
    (tasks.dm_control_suite, dm_control_suite_params),
  ):
    if name in suite.ALL_ENVS:
      # a task that the user has registered has none
      with contextlib.suppress(ValueError):
        return params.brax_ppo_config(name, impl).to_dict()
  return {}


def _noiseless(env: Any) -> Any:
  """Returns a copy with Playground's customary levels of noise at zero."""
  env = wrappers.copied(env)
  bare = wrappers.layers(env)[-1]
  bare._config = copy.deepcopy(bare._config)
  for group in _NOISE_GROUPS:
    if 'level' in bare._config.get(group, {}):
      bare._config[group].level = 0.0
  return env


class _Program:
  """The compiled reset and step of a batch, which all of its seeds share.

  Every engine that stands in shares them too.
  """

  def __init__(self, env: Any, stand_in: physics_lib.StandIn | None) -> None:
    self.stand_in = stand_in

    def call(method: str, values: Any, *arguments: Any) -> Any:
      batch = wrappers.with_worlds(env, values)
      batch = _standing_on(batch, stand_in) if stand_in else batch
      state = getattr(batch, method)(*arguments)
      # a Python number in `info` would make the second step compile again
      return jax.tree.map(
        lambda x: jax.numpy.asarray(x, jax.numpy.result_type(x)), state
      )

    compiled = pieces.Pieces if stand_in else jax.jit
    self.reset = compiled(functools.partial(call, 'reset'))
    self.step = compiled(functools.partial(call, 'step'))


class Episodes(task_lib.Episodes):
  """A batched state of the environment.

  Attributes:
    state: the environment's.
    model: the batch's mjx.Model.
  """

  def __init__(
    self,
    task: Task,
    program: _Program,
    swap: swap_lib.Swap | None,
    model: Any,
    values: dict[int, Any],
    keys: Any,
  ) -> None:
    self._task, self._program, self._swap = task, program, swap
    self._host = swap and physics_lib.Host(task._reader, swap)
    self.model, self._values = model, values
    self._count, self._steps = len(keys), 0
    with progress.task(f'compiling {task.label}'):
      self.state = self._call('reset', keys)
    self.observation = jax.device_get(self.state.obs)

  def _call(self, method: str, *arguments: Any) -> Any:
    stand_in, host = self._program.stand_in, self._host
    physics = (
      stand_in.on(host) if stand_in and host else contextlib.nullcontext()
    )
    is_compiled = stand_in and self._steps
    context = self._task.compiled_context if is_compiled else self._task.context
    with context(f'in {method}'), physics:
      state = getattr(self._program, method)(self._values, *arguments)
      return jax.block_until_ready(state)

  def step(self, actions: np.ndarray) -> task_lib.Step:
    actions = np.asarray(actions, self.state.data.qpos.dtype)
    state = self.state = self._call('step', self.state, actions)
    self._steps += 1
    timed_out = state.info.get('truncation', False)
    self.observation, reward, done, metrics, timed_out, qvel = jax.device_get(
      (
        state.obs,
        state.reward,
        state.done,
        state.metrics,
        timed_out,
        state.data.qvel,
      )
    )
    unstable = ~np.isfinite(qvel).all(axis=1) | ~np.isfinite(reward)
    overflow, blew_up = self._mishaps()
    unstable |= blew_up
    failed = (done != 0) & (np.asarray(timed_out) == 0) & ~unstable
    rewards, measures = {}, {}
    for name, values in metrics.items():
      if self._task.is_reward(name):
        rewards[name.removeprefix('reward/')] = values
      elif name != 'reward' and np.shape(values) == (self._count,):
        measures[name] = values
    over = (done != 0) | unstable | (self._steps >= self._task.episode_steps)
    terminations = {'done': failed, 'unstable': unstable}
    return task_lib.Step(
      reward, rewards, terminations, over, measures, overflow
    )

  def _mishaps(self) -> interface.Mishaps:
    if self._swap:
      return self._swap.take_mishaps()
    if self._task.backend != 'mjx_warp':  # MJX's own has room for everything
      return interface.Mishaps.of(np.zeros(self._count, int))
    from mujoco_parity.engines.mjx_warp import view  # Warp is optional
    from mujoco_parity.engines.warp import room

    d = view.of(self.state.data)
    return interface.Mishaps.of(room.overflow(private.warp_types(), d))

  @functools.cached_property
  def _worlds(self) -> Any:
    task = self._task
    edits = task.edits(self.model, self._count)
    return swap_lib.worlds_of(task.mjm, task.backend, self._count, edits)

  @functools.cached_property
  def _default(self) -> States:
    return states_lib.initial(self._task.mjm).repeat(self._count)

  def parts(self) -> dict[str, np.ndarray]:
    data = self.state.data
    known = {
      n: getattr(data, n) for n in self._default.parts if hasattr(data, n)
    }
    return dict(self._default.replace(jax.device_get(known)).parts)

  def states(self) -> States:
    return States(self.parts(), self._worlds)

  def changed_in_step(self) -> list[str]:
    return self._swap.differences(self._worlds) if self._swap else []
