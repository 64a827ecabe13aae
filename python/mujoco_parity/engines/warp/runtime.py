"""Configures Warp while we use it, for MJWarp and for MJX's copy of MJWarp."""

from collections.abc import Callable, Iterator
import contextlib
import functools
import gc
import io
import os
import re
from typing import Any

import warp as wp

from mujoco_parity import files
from mujoco_parity.engines import backend
from mujoco_parity.engines import console
from mujoco_parity.engines import guest
from mujoco_parity.engines.warp import private
from mujoco_parity.io import models

_NO_DRIVER = re.compile(rb'Warp CUDA (warning|error).*\n')

_gpus: dict[str, Any] = {}  # those that we were asked to use


def _silence() -> contextlib.AbstractContextManager[None]:
  if not hasattr(wp.config, 'log_level'):  # before Warp 1.14
    return guest.attribute(wp.config, 'quiet', True)
  level = max(wp.config.log_level, wp.LOG_ERROR)
  return guest.attribute(wp.config, 'log_level', level)


@functools.cache
def initialize() -> str | None:
  """Starts Warp, and returns our own kernel cache if runs must switch to it.

  Ours is used only on request, or if the user has no cache folder. Warp's usual
  cache has the kernels that training has compiled.
  """
  given = wp.config.kernel_cache_dir or os.environ.get('WARP_CACHE_PATH')
  has_usual = files.has_user_cache()
  is_ours = not given and (files.given_cache() or not has_usual)
  if is_ours:
    wp.config.kernel_cache_dir = files.cache_folder('warp')
  with _silence(), console.filtered(2, functools.partial(_NO_DRIVER.sub, b'')):
    wp.init()
  if not (is_ours and has_usual):
    return None
  caches = os.environ.get('XDG_CACHE_HOME') or os.path.expanduser('~/.cache')
  ours = wp.config.kernel_cache_dir
  wp.config.kernel_cache_dir = os.path.join(caches, 'warp', wp.__version__)
  return ours


@guest.shared
@contextlib.contextmanager
def _settings() -> Iterator[None]:
  with contextlib.ExitStack() as stack:
    if ours := initialize():
      stack.enter_context(guest.attribute(wp.config, 'kernel_cache_dir', ours))
    stack.enter_context(_silence())
    yield


def devices() -> dict[str, Any]:
  """Returns Warp's devices, by what --device calls them."""
  with _settings():
    return {device.alias: device for device in wp.get_devices()}


def find_device(name: str | None) -> Any:
  device = backend.pick_device(name, devices())
  if device.is_cuda:
    _gpus[device.alias] = device
  return device


def _flush() -> None:
  """Makes the GPUs flush what their kernels printed, which a copy does not."""
  for device in list(_gpus.values()):
    if not device.is_capturing:
      wp.synchronize_device(device)


console.expect(console.Vocabulary('MJWarp', private.printed_lines, _flush))


@contextlib.contextmanager
def running(device: Any, package: str = 'mujoco_warp') -> Iterator[io.StringIO]:
  """Keeps Warp and its kernels quiet.

  Args:
    device: Warp's, on which the kernels run.
    package: the name of MJWarp's module.

  Yields:
    A buffer that holds the kernels' warnings when the block has ended.
  """
  if device.is_cuda:
    _gpus[device.alias] = device
  with (
    _settings(),
    models.quiet(),
    private.own_colliders(package),
    console.captured() as printed,
  ):
    yield printed


def captured_graph(launch: Callable[[], None]) -> Any:
  """Returns the CUDA graph of some launches.

  Garbage collection might free an array or another graph, which ends a capture
  with an error. So the collector is off during the capture.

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
