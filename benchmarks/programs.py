"""The programs that the benchmark times, each in a process of its own.

    python -m benchmarks.programs OUT PROGRAM SOURCE [--backend=B] [--device=D]

A program imports only what it needs, since the imports are timed too. It
writes the figures that only it can take to the file OUT, as JSON.
"""

import argparse
import gc
import importlib
import json
import logging
import pathlib
import re
import resource
import sys
import time
from typing import Any

_VERDICTS = (0, 1, 3)  # as exit codes
_GPU_WORLDS = 4096
_CPU_WORLDS = 32  # as in a check of a task
_ACTIONS = 48  # taken by a live environment before it is checked
_ROLLOUT_STEPS = 100
_RECIPE_STATES = 64


def check(asked: argparse.Namespace) -> None:
  """The command line."""
  from mujoco_parity.cli import main

  names = [name for name in ('backend', 'device') if getattr(asked, name)]
  flags = [f'--{name}={getattr(asked, name)}' for name in names]
  sys.argv[1:] = ['check', asked.source, *flags]
  try:
    main.main()
  except SystemExit as ended:
    if ended.code not in _VERDICTS:
      raise


def step(asked: argparse.Namespace) -> None:
  """Loads a model or builds a task, and takes one plain step."""
  gc.set_threshold(50_000)  # as our command does, or this would be no floor
  framework, _, name = asked.source.partition(':')
  if framework == 'mjlab':
    _mjlab(name, asked.device, 1)
  elif framework == 'playground':
    _playground_step(name, asked.device)
  elif asked.backend == 'mjx':
    _mjx_step(asked.source)
  else:
    _warp_step(asked.source, asked.device)
  gc.freeze()


def _warp_step(path: str, device: str | None) -> None:
  import mujoco
  import mujoco_warp as mjw
  import warp as wp

  mjm = mujoco.MjModel.from_xml_path(path)
  with wp.ScopedDevice(device):
    worlds = _GPU_WORLDS if wp.get_device().is_cuda else _CPU_WORLDS
    mjw.step(mjw.put_model(mjm), mjw.make_data(mjm, nworld=worlds))
    wp.synchronize()


def _mjx_step(path: str) -> None:
  import jax
  import mujoco
  from mujoco import mjx

  mjm = mujoco.MjModel.from_xml_path(path)
  m, d = mjx.put_model(mjm), mjx.make_data(mjm)
  worlds = 4 if jax.default_backend() == 'cpu' else 256  # as in a check
  d = jax.vmap(lambda _: d)(jax.numpy.arange(worlds))
  jax.block_until_ready(jax.jit(jax.vmap(mjx.step, (None, 0)))(m, d))


def _playground_step(name: str, device: str | None) -> None:
  import jax
  from mujoco_playground import registry
  from mujoco_playground import wrapper

  from mujoco_parity.engines.mjx import private

  env, randomize = registry.load(name), registry.get_domain_randomizer(name)
  suite = next(
    each
    for each in ('locomotion', 'manipulation', 'dm_control_suite')
    if name in getattr(registry, each).ALL_ENVS
  )
  params = importlib.import_module(f'mujoco_playground.config.{suite}_params')
  worlds = params.brax_ppo_config(name, env.mjx_model.impl.value).num_envs
  if device == 'cpu' or jax.default_backend() == 'cpu':
    worlds = _CPU_WORLDS
  keys = jax.random.split(jax.random.PRNGKey(0), worlds)
  env = wrapper.wrap_for_brax_training(
    env, randomization_fn=randomize and (lambda m: randomize(m, keys))
  )
  with private.wide_masks():  # without it, MJX 4.2.0 cannot run some tasks
    state = jax.jit(env.reset)(keys)
    actions = jax.numpy.zeros((worlds, env.action_size))
    jax.block_until_ready(jax.jit(env.step)(state, actions))


def _mjlab(name: str, device: str | None, actions: int) -> Any:
  """Returns an environment as it trains, after some random actions."""
  from mjlab import envs
  from mjlab.tasks import registry
  import torch

  device = device or ('cuda:0' if torch.cuda.is_available() else 'cpu')
  config = registry.load_env_cfg(name)
  config.seed = 0
  config.scene.num_envs = _CPU_WORLDS if device == 'cpu' else _GPU_WORLDS
  env = envs.ManagerBasedRlEnv(config, device=device)
  env.reset()
  shape = env.num_envs, env.action_manager.total_action_dim
  for _ in range(actions):
    env.step(0.5 * torch.randn(shape, device=device))
  return env


def _peak_memory() -> int:
  """Returns the bytes of the peak; getrusage would count the parent's too."""
  status = pathlib.Path('/proc/self/status').read_text()
  found = re.search(r'VmHWM:\s*(\d+)', status)
  usage = resource.getrusage(resource.RUSAGE_SELF)
  return 1024 * (int(found[1]) if found else usage.ru_maxrss)


def _kernels() -> set[str]:
  """Returns the modules of kernels that Warp has compiled or loaded."""
  context = sys.modules.get('warp._src.context')
  return {
    f'{module.name} {loaded.module_hash.hex()}'
    for module in getattr(context, 'user_modules', {}).values()
    for loaded in module.execs.values()
  }


def live(asked: argparse.Namespace) -> dict[str, Any]:
  """check_simulation of an mjlab environment, beside its own 100 steps."""
  import warp as wp

  import mujoco_parity

  env = _mjlab(asked.source.partition(':')[2], asked.device, _ACTIONS)
  announced: list[float] = []

  def note(record: logging.LogRecord) -> bool:
    announced.extend([record.created] * hasattr(record, 'verdict'))
    return True

  logger = logging.getLogger('mujoco_parity')
  logger.setLevel(logger.level or logging.INFO)
  logger.addFilter(note)
  memory, kernels, start = _peak_memory(), _kernels(), time.time()
  (result,) = mujoco_parity.check_simulation(env).results
  end = time.time()
  for _ in range(_ROLLOUT_STEPS):
    env.sim.step()
  wp.synchronize()
  return {
    'verdict': result.verdict,
    'first': min([*announced, end]) - start,
    'end': end - start,
    'memory_before': memory,
    'more': len(_kernels() - kernels),
    'floor': time.time() - end,
    'states': result.states,
  }


def recipe(asked: argparse.Namespace) -> dict[str, Any]:
  """The code of MuJoCo's parity document; returns its seconds a state."""
  import mujoco
  import numpy as np
  import warp as wp

  from mujoco_parity.core import states
  from mujoco_parity.io import models
  from mujoco_parity.tasks import loading
  from mujoco_parity.tasks import seeded

  functions: dict[str, Any] = {}
  text = pathlib.Path(asked.recipe).read_text()
  for block in re.findall(r'```python\n(.*?)```', text, re.DOTALL):
    exec(block, functions)
  source = asked.source
  if loading.is_task(source):
    source = loading.load(source, None, asked.device)
  mjm = models.load(source)
  start = states.initial(mjm, 0 if mjm.nkey else None)
  plan = seeded.controls(mjm, start, _RECIPE_STATES, np.random.default_rng(0))
  controls = plan.parts.get('ctrl', np.zeros((_RECIPE_STATES, 0)))

  def run() -> float:
    begin, mjd, visited = time.perf_counter(), start.to_data(mjm), []
    for ctrl in controls:
      mjd.ctrl = ctrl
      visited.append(functions['copy_data'](mjm, mjd))
      mujoco.mj_step(mjm, mjd)
    functions['forward_errors'](mjm, visited)
    functions['step_errors'](mjm, start.to_data(mjm), controls)
    return (time.perf_counter() - begin) / _RECIPE_STATES

  with wp.ScopedDevice(asked.device):
    run()  # compiles for the recipe's own capacities
    return {'a_state': run()}


def _log_phases() -> None:
  """Logs the end of each of our tasks, with the seconds since the start."""
  start, handler = time.time(), logging.StreamHandler()

  def stamp(record: logging.LogRecord) -> bool:
    record.since = record.created - start
    return True

  handler.addFilter(stamp)
  handler.setFormatter(logging.Formatter('%(since)6.2f %(message)s'))
  logger = logging.getLogger('mujoco_parity')
  logger.addHandler(handler)
  logger.setLevel(logging.DEBUG)


def main() -> None:
  programs = {each.__name__: each for each in (check, step, live, recipe)}
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('out', type=pathlib.Path)
  parser.add_argument('program', choices=programs)
  parser.add_argument('source')
  for name in ('backend', 'device', 'recipe'):
    parser.add_argument(f'--{name}')
  parser.add_argument('--phases', action='store_true')
  asked = parser.parse_args()
  if asked.phases:
    _log_phases()
  figures = programs[asked.program](asked) or {}
  figures |= {'memory': _peak_memory(), 'kernels': sorted(_kernels())}
  asked.out.write_text(json.dumps(figures))


if __name__ == '__main__':
  main()
