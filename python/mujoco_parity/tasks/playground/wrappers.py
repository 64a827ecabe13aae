"""Looks through the wrappers around an environment, and copies them."""

import copy
from typing import Any

from brax.envs.wrappers import training
import jax
from mujoco_playground import wrapper

from mujoco_parity import errors

Randomizing = wrapper.BraxDomainRandomizationVmapWrapper
BATCHING = (Randomizing, training.VmapWrapper)


def layers(env: Any) -> list[Any]:
  """Returns the wrappers from the outermost in, and then the environment."""
  found = [env]
  while not _is_bare(found[-1]):
    # wrappers pass unknown attributes on, so getattr would skip some
    if (inner := vars(found[-1]).get('env')) is None:
      raise errors.InputError(
        f'cannot find the environment in a {type(found[-1]).__name__}, which '
        'has no attribute `env`'
      )
    found.append(inner)
  return found


def _is_bare(env: Any) -> bool:
  return isinstance(env, wrapper.mjx_env.MjxEnv) and env.unwrapped is env


def find(env: Any, kind: Any) -> Any:
  """Returns the outermost layer of some class, or None."""
  return next((each for each in layers(env) if isinstance(each, kind)), None)


def copied(env: Any) -> Any:
  """Returns new objects for all layers, which share their attributes."""
  made = None
  for layer in reversed(layers(env)):
    inner, made = made, copy.copy(layer)
    if inner is not None:
      made.env = inner
  return made


def model(env: Any) -> Any:
  """Returns the mjx.Model that really runs, with any axis of worlds first."""
  if (layer := find(env, Randomizing)) is None:
    return layers(env)[-1].mjx_model
  leaves, structure = jax.tree.flatten(layer._mjx_model_v)
  return structure.unflatten(
    jax.numpy.moveaxis(leaf, axis, 0) if axis else leaf
    for leaf, axis in zip(leaves, _axes(layer), strict=True)
  )


def _axes(layer: Any) -> list[int | None]:
  return jax.tree.structure(layer._mjx_model_v).flatten_up_to(layer._in_axes)


def varied(layer: Any) -> dict[int, jax.Array]:
  """Returns a randomizing wrapper's leaves that have worlds, those first."""
  leaves = jax.tree.leaves(layer._mjx_model_v)
  return {
    index: jax.numpy.moveaxis(leaves[index], axis, 0)
    for index, axis in enumerate(_axes(layer))
    if axis is not None
  }


def with_worlds(env: Any, values: dict[int, jax.Array]) -> Any:
  """Returns a copy of a batched environment, with other `varied` leaves."""
  env = copied(env)
  if layer := find(env, training.VmapWrapper):
    layer.batch_size = None
  if layer := find(env, Randomizing):
    leaves, structure = jax.tree.flatten(layer._mjx_model_v)
    axes = _axes(layer)
    for index, leaf in values.items():
      leaves[index] = jax.numpy.moveaxis(leaf, 0, axes[index] or 0)
    layer._mjx_model_v = structure.unflatten(leaves)
  return env
