"""An mjlab environment as a Task."""

from collections.abc import Iterator, Mapping, Sequence
import contextlib
import copy
import functools
import math
import random
from typing import Any, NamedTuple
import weakref

from mjlab import envs
from mjlab import rl
from mjlab.tasks import registry as tasks
from mjlab.utils import wrappers
import mujoco
import mujoco_warp as mjw
import numpy as np
import torch
import warp as wp

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.core import change
from mujoco_parity.core import states as states_lib
from mujoco_parity.core import worlds as worlds_lib
from mujoco_parity.core.states import States
from mujoco_parity.engines import simulation
from mujoco_parity.engines.warp import data as warp_data
from mujoco_parity.engines.warp import engine as warp_engine
from mujoco_parity.engines.warp import room
from mujoco_parity.engines.warp import runtime
from mujoco_parity.engines.warp import simulation as warp_simulation
from mujoco_parity.engines.warp import worlds as warp_worlds
from mujoco_parity.io import programs
from mujoco_parity.tasks import swap as swap_lib
from mujoco_parity.tasks import task as task_lib
from mujoco_parity.tasks.mjlab import physics as physics_lib
from mujoco_parity.tasks.mjlab import snapshot

# A stock task has one world, and leaves the number to its trainer's flag.
_USUAL_WORLDS = 4096
_FEW_WORLDS = 2  # mjlab gives a single world no parameters of its own
_KNOWN_WRAPPERS = (rl.RslRlVecEnvWrapper, wrappers.VideoRecorder)


def stock() -> list[str]:
  return tasks.list_tasks()


def registered(name: str, backend: str | None, device: str | None) -> 'Task':
  """Returns a task of mjlab's registry, in its configuration for training."""
  del backend  # mjlab has only one
  if name not in tasks.list_tasks():
    raise errors.unknown('task of mjlab', name, tasks.list_tasks())
  config, agent = tasks.load_env_cfg(name), tasks.load_rl_cfg(name)
  for command in config.commands.values():
    if getattr(command, 'motion_file', None) == '':
      raise errors.InputError(
        f'mjlab:{name} needs a motion file, which mjlab does not ship; set its '
        'motion_file in a file of yours, and give that as FILE.py:NAME'
      )
  task = Task(config, f'mjlab:{name}', device)
  task.name, task.clip_actions = name, agent.clip_actions
  task.groups = agent.obs_groups.get('actor', task.groups)
  return task


def given(
  env: Any, label: str | None, backend: str | None, device: str | None
) -> 'Task':
  """Returns the task of a user's environment, or of a configuration."""
  del backend
  if isinstance(env, envs.ManagerBasedRlEnvCfg):
    return Task(env, label or type(env).__name__, device)
  bare, clip = _bare(env), None
  while env is not bare:
    if not isinstance(env, _KNOWN_WRAPPERS):
      raise errors.InputError(
        f'episodes run in new copies of the environment, and a '
        f'{type(env).__name__} cannot be put around those; give env.unwrapped, '
        'or run your own evaluation under on_mujoco'
      )
    clip, env = vars(env).get('clip_actions', clip), env.env
  task = Task(
    bare.cfg, label or type(bare).__name__, device or bare.device, bare
  )
  task.clip_actions = clip
  return task


def _bare(env: Any) -> Any:
  while not isinstance(env, envs.ManagerBasedRlEnv):
    if (inner := getattr(env, 'env', None)) is None:
      raise errors.InputError(
        f'a {type(env).__name__} is not a ManagerBasedRlEnv, and holds none'
      )
    env = inner
  return env


def live(env: Any, state: Any = None) -> simulation.Live:
  """Returns what runs in an environment; `state` may be a Recorder of it."""
  sim = _bare(env).sim
  data = sim.wp_data if state is None else state
  return simulation.Live(sim.mj_model, sim.wp_model, data)


@contextlib.contextmanager
def swapped(env: Any, physics: swap_lib.Physics) -> Iterator[Any]:
  """Yields the environment on another engine, and then puts it back."""
  bare = _bare(env)
  if type(bare.sim.wp_data).__name__ == 'Watched':
    raise errors.InputError('this environment is within on_mujoco already')
  before, stand_in = snapshot.Snapshot(bare), physics_lib.StandIn(bare, physics)
  stand_in.install()
  try:
    yield env
  finally:
    stand_in.remove()
    before.restore()


class _Built(NamedTuple):
  env: Any
  fresh: snapshot.Snapshot


class Task(task_lib.Task):
  """Builds environments from a configuration, and reuses them for each engine.

  Attributes:
    clip_actions: the bound that the trainer's wrapper puts on actions.
    groups: those of the observation that the policy reads.
  """

  framework = 'mjlab'

  def __init__(
    self, config: Any, label: str, device: str | None, users: Any = None
  ) -> None:
    """Takes, in `users`, an environment whose worlds are to be copied."""
    self.label, self.name, self.backend = label, None, 'warp'
    self.device = runtime.find_device(device).alias
    self.clip_actions: float | None = None
    self.groups: Sequence[str] = ('actor', 'policy')
    self._config, self._users = _unrecorded(config), users
    worlds = config.scene.num_envs
    self.worlds = worlds if users or worlds > 1 else _USUAL_WORLDS
    self.substeps = config.decimation
    seconds = config.sim.mujoco.timestep * config.decimation
    self.episode_steps = math.ceil(config.episode_length_s / seconds)
    self._idle: list[tuple[tuple[int, int], _Built]] = []
    self._latest: Any = None

  @contextlib.contextmanager
  def context(self, when: str, *seed: int) -> Iterator[None]:
    """Seeds all that is random for a while, and keeps the framework quiet."""
    number = int(np.random.SeedSequence(seed).generate_state(1)[0])
    device = torch.device(self.device)
    generators = [torch.default_generator]
    if device.type == 'cuda':
      torch.cuda.init()
      generators.append(torch.cuda.default_generators[device.index])
    with contextlib.ExitStack() as stack:
      for generator in generators:
        stack.callback(generator.set_state, generator.get_state())
        generator.manual_seed(number)
      stack.callback(np.random.set_state, np.random.get_state())
      stack.callback(random.setstate, random.getstate())
      np.random.seed(number)
      random.seed(number)
      with (
        torch.no_grad(),
        runtime.running(runtime.find_device(self.device)),
        programs.blaming(self.label, when),
      ):
        yield

  def _take(self, count: int, seed: int) -> _Built:
    """Returns an environment as it was just after it was built."""
    self._idle[:] = [each for each in self._idle if each[0] == (count, seed)]
    if self._idle:
      _, built = self._idle.pop()
      built.fresh.restore()
      return built
    env = self._build(count, seed)
    return _Built(env, snapshot.Snapshot(env))

  def _build(self, count: int, seed: int) -> Any:
    config = copy.deepcopy(self._config)
    config.scene.num_envs = count
    kind = type(self._users) if self._users else envs.ManagerBasedRlEnv
    with progress.task(f'building {self.label} with {count} worlds'):
      with self.context('when it was built', seed):
        env = self._latest = kind(config, device=self.device)
        if self._users:
          _copy_worlds(self._users, env, seed)
    return env

  @property
  def env(self) -> Any:
    if self._latest is None:
      self._idle.append(((_FEW_WORLDS, 0), self._take(_FEW_WORLDS, 0)))
    return self._latest

  @functools.cached_property
  def mjm(self) -> mujoco.MjModel:
    sim = self.env.sim
    return warp_simulation.Reader(sim.mj_model, sim.wp_model).as_it_runs()

  @property
  def action_size(self) -> int:
    return self.env.action_manager.total_action_dim

  @property
  def actor(self) -> str:
    known = list(self._config.observations)
    return next((name for name in self.groups if name in known), known[0])

  def start(
    self,
    count: int,
    seed: int,
    physics: task_lib.Physics | None = None,
    noise: bool = True,
  ) -> 'Episodes':
    built = self._take(count, seed)
    if not noise:
      manager = built.env.observation_manager
      for group, names in manager.active_terms.items():
        for name in names:
          manager.get_term_cfg(group, name).noise = None
    stand_in = physics_lib.StandIn(built.env, physics) if physics else None
    if stand_in:
      stand_in.install()
    episodes = Episodes(
      self, built.env, stand_in.swap if stand_in else None, seed
    )
    weakref.finalize(
      episodes, _give_back, self._idle, (count, seed), built, stand_in
    )
    return episodes

  def running(
    self, count: int, seed: int
  ) -> tuple[task_lib.Episodes, simulation.Live]:
    # not kept for reuse, for which all of the device's arrays would be copied
    env = self._build(count, seed)
    return Episodes(self, env, None, seed), live(env)

  def _drawn(self, count: int) -> dict[str, worlds_lib.Edit]:
    episodes = self.start(count, 0)  # some fields are drawn at each reset
    return episodes.edits()

  def observation_terms(self) -> dict[str, slice]:
    manager, terms, start = self.env.observation_manager, {}, 0
    shapes = manager.group_obs_term_dim[self.actor]
    for name, shape in zip(
      manager.active_terms[self.actor], shapes, strict=True
    ):
      terms[name] = slice(start, start := start + math.prod(shape))
    return terms

  def style(self, settings: Sequence[change.Setting]) -> list[str]:
    """Uses the fields of SimulationCfg, and code where it has none."""
    configured, coded, on_model = [], [], []
    for setting in settings:
      if line := _configuration(self._config.sim, setting):
        configured.append(line)
      elif setting.name.startswith(change.PREFIX):
        option = setting.name.removeprefix(change.PREFIX)
        coded.append(warp_engine.Backend.option_line(option, setting.after))
      else:
        on_model.append(setting)
    if configured:
      configured.insert(0, '# cfg is your ManagerBasedRlEnvCfg')
    if on_model:
      configured += [
        '# mjlab has no field for these, so its MujocoCfg must set them',
        'def apply(model, first=cfg.sim.mujoco.apply):',
        '  first(model)',
        *(f'  {line}' for line in change.python(on_model)),
        'cfg.sim.mujoco.apply = apply',
      ]
    if coded:
      coded = ['# once env is built', 'm = env.sim.wp_model', *coded]
      coded.append('env.sim.create_graph()')
    return configured + coded


def _configuration(sim: Any, setting: change.Setting) -> str | None:
  """Returns the line that makes a setting in a SimulationCfg, if one can."""
  (group, _, name), after = setting.name.partition('.'), setting.after
  if group == 'opt' and name in vars(sim.mujoco) and 'flags' not in name:
    if not isinstance(now := getattr(sim.mujoco, name), str):
      value = (
        f'({", ".join(after.split())})' if isinstance(now, tuple) else after
      )
      return f'cfg.sim.mujoco.{name} = {value}'
    if after.lower() not in ('rk4', 'implicit', 'discrete'):
      return f'cfg.sim.mujoco.{name} = {after.lower()!r}'
  if group == 'flag':
    disables = hasattr(mujoco.mjtDisableBit, f'mjDSBL_{name.upper()}')
    field = 'disableflags' if disables else 'enableflags'
    now = getattr(sim.mujoco, field)
    if field.startswith(after):
      return f'cfg.sim.mujoco.{field} = {(*now, name)!r}'
    if name in now:
      return f'cfg.sim.mujoco.{field} = {tuple(n for n in now if n != name)!r}'
  if setting.name == f'{change.PREFIX}contact_sensor_maxmatch':
    return f'cfg.sim.{name} = {after}'
  return None


def _unrecorded(config: Any) -> Any:
  """Returns a configuration that writes no file, and has one terrain."""
  config = copy.deepcopy(config)
  config.recorders, config.sim.nan_guard.enabled = {}, False
  generator = config.scene.terrain and config.scene.terrain.terrain_generator
  if generator and generator.seed is None:
    # the seed that mjlab would draw for it
    generator.seed = np.random.RandomState(config.seed or 0).randint(10_000)
  # A world that is reset draws random numbers, and would shift all others'.
  config.seed, config.auto_reset = None, False
  return config


def _give_back(
  idle: list[Any], key: Any, built: _Built, stand_in: physics_lib.StandIn | None
) -> None:
  if stand_in:
    stand_in.remove()
  idle.append((key, built))


def _copy_worlds(users: Any, env: Any, seed: int) -> None:
  """Gives a new environment the parameters that the user's worlds have now."""
  env.common_step_counter = users.common_step_counter  # curricula go by it
  theirs, ours = users.sim, env.sim
  reader = warp_simulation.Reader(theirs.mj_model, theirs.wp_model)
  edits = reader.edits(theirs.num_envs, by_world=True)
  common = reader.edits(theirs.num_envs, by_world=False)
  for name in [*edits, *common]:
    sizes = {worlds_lib.field(s.mj_model, name).size for s in (theirs, ours)}
    if len(sizes) > 1 and name not in ours.expanded_fields:
      raise errors.InputError(
        f'your change to {name} cannot be copied, since the scene is another '
        'each time that it is built; give its terrain generator a seed'
      )
    if len(sizes) > 1:  # its events have drawn this field anew
      del edits[name]
  rows = (seed * env.num_envs + np.arange(env.num_envs)) % theirs.num_envs
  with wp.ScopedDevice(ours.wp_device):
    warp_worlds.assign(ours.wp_model, edits, rows)
    warp_worlds.copy_common(theirs.wp_model, ours.wp_model, common)
  ours.model.clear_cache()
  ours.create_graph()


def _numpy(value: Any) -> Any:
  if isinstance(value, Mapping):
    return {name: _numpy(each) for name, each in value.items()}
  return value.detach().to('cpu', copy=True).numpy()


class Episodes(task_lib.Episodes):
  """An environment of our own, whose worlds are never reset by its managers."""

  def __init__(
    self, task: Task, env: Any, swap: swap_lib.Swap | None, seed: int
  ) -> None:
    self._task, self.env, self._swap = task, env, swap
    self._seed, self._steps = seed, 0
    self._over = np.zeros(env.num_envs, bool)
    with task.context('in reset', seed, 1):
      self.observation = _numpy(env.reset()[0])
    self._default = states_lib.initial(env.sim.mj_model).repeat(env.num_envs)
    self._starts = self.parts()
    measured = env.metrics_manager
    self.reductions = {
      name: measured.cfg[name].reduce for name in measured.active_terms
    } | dict.fromkeys(self._of_commands(), 'last')

  def parts(self) -> dict[str, np.ndarray]:
    d = self.env.sim.wp_data
    known = {
      n: warp_data.host(getattr(d, n))
      for n in self._default.parts
      if hasattr(d, n)
    }
    return dict(self._default.replace(known).parts)

  def _of_commands(self) -> dict[str, torch.Tensor]:
    manager = self.env.command_manager
    return {
      f'{term}/{name}': values
      for term in manager.active_terms
      for name, values in manager.get_term(term).metrics.items()
    }

  def step(self, actions: np.ndarray) -> task_lib.Step:
    env, clip = self.env, self._task.clip_actions
    actions = np.where(self._over[:, None], 0, actions).astype(np.float32)
    if clip is not None:
      actions = actions.clip(-clip, clip)
    self._steps += 1
    with self._task.context('in step', self._seed, 1 + self._steps):
      env._manual_reset_pending[:] = False
      observation, reward, failed, timed_out, _ = env.step(
        torch.from_numpy(actions)
      )
    self.observation = _numpy(observation)
    unstable = ~np.isfinite(warp_data.host(env.sim.wp_data.qvel)).all(axis=1)
    overflow = self._overflow()
    done = _numpy(failed | timed_out) | unstable
    self._over |= done
    if done.any():
      self._put_back(done)
    return task_lib.Step(
      _numpy(reward),
      self._rewards(),
      self._terminations() | {'unstable': unstable},
      done,
      self._metrics(),
      overflow,
    )

  def _overflow(self) -> np.ndarray:
    if self._swap:
      return self._swap.take_mishaps().overflow
    return room.overflow(mjw, self.env.sim.wp_data)

  def _put_back(self, worlds: np.ndarray) -> None:
    """Returns fallen worlds to their starts, to spare the pool of contacts."""
    now = self.parts()
    warp_data.put(
      self.env.sim.wp_data,
      {
        k: np.where(worlds[:, None], v, now[k]) for k, v in self._starts.items()
      },
    )

  def _rewards(self) -> dict[str, np.ndarray]:
    env, manager = self.env, self.env.reward_manager
    scale = env.step_dt if env.cfg.scale_rewards_by_dt else 1
    rates = _numpy(manager._step_reward).T
    return dict(zip(manager.active_terms, rates * scale, strict=True))

  def _terminations(self) -> dict[str, np.ndarray]:
    manager = self.env.termination_manager
    return {
      name: _numpy(manager.get_term(name))
      for name in manager.active_terms
      if not manager.get_term_cfg(name).time_out
    }

  def _metrics(self) -> dict[str, np.ndarray]:
    found, manager = _numpy(self._of_commands()), self.env.metrics_manager
    if manager.active_terms:
      values = _numpy(manager._step_values).T
      found |= zip(manager.active_terms, values, strict=True)
    return found

  @functools.cached_property
  def _reader(self) -> warp_simulation.Reader:
    return warp_simulation.Reader(self.env.sim.mj_model, self.env.sim.wp_model)

  def edits(self) -> dict[str, worlds_lib.Edit]:
    return self._reader.edits(self.env.num_envs, by_world=True)

  def states(self) -> States:
    count = self.env.num_envs
    worlds = swap_lib.worlds_of(self._task.mjm, 'warp', count, self.edits())
    return States(self.parts(), worlds)
