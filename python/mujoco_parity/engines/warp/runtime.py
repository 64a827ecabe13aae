"""Sets Warp up, for MJWarp and for the copy of it that MJX has."""

from collections.abc import Callable, Iterator
import contextlib
import functools
import gc
import os
import sys
from typing import Any

import warp as wp

from mujoco_parity import files
from mujoco_parity.engines import backend
from mujoco_parity.engines import console


@functools.cache
def initialize() -> None:
  wp.config.log_level = max(wp.config.log_level, wp.LOG_ERROR)
  given = wp.config.kernel_cache_dir or os.environ.get('WARP_CACHE_PATH')
  # Warp's own folder, where there can be one, has what training has compiled
  if not given and (files.given_cache() or not files.has_user_cache()):
    wp.config.kernel_cache_dir = files.cache_folder('warp')
  with console.captured(descriptor=2):  # it warns where there is no driver
    wp.init()


def find_device(name: str | None) -> Any:
  initialize()
  return backend.pick_device(name, {d.alias: d for d in wp.get_devices()})


def captured_graph(launch: Callable[[], None]) -> Any:
  """Returns the CUDA graph of some launches.

  A collection of garbage might free an array or another graph, which ends a
  capture with an error. So the collector is off meanwhile.

  Args:
    launch: makes the launches, whose kernels are loaded already.
  """
  collecting = gc.isenabled()
  gc.disable()
  try:
    with wp.ScopedCapture() as capture:
      launch()
  finally:
    if collecting:
      gc.enable()
  return capture.graph


@contextlib.contextmanager
def own_colliders(package: str) -> Iterator[None]:
  """Empties the process-wide list of colliders that 3.10.0 only ever adds to.

  After one model with nativeccd disabled, every later one would get its box-box
  contacts twice.

  Args:
    package: the name of MJWarp's module.

  Yields:
    Nothing.
  """
  module = sys.modules[f'{package}._src.collision_primitive']
  names = ('_PRIMITIVE_COLLISION_TYPES', '_PRIMITIVE_COLLISION_FUNC')
  saved = {
    name: getattr(module, name) for name in names if hasattr(module, name)
  }
  vars(module).update({name: [] for name in saved})
  try:
    yield
  finally:
    vars(module).update(saved)
