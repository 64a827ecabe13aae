"""Lets a script run with no window and no waiting, and shows us its network.

All of this replaces functions for good, and so is only for a child process.
"""

from collections.abc import Callable, Sequence
import contextlib
import functools
import importlib.abc
import importlib.util
import os
import sys
import threading
import time
import types
from typing import Any
from unittest import mock

import mujoco
import numpy as np

Arrays = list[np.ndarray]
# is given a network's inputs and the function that runs it; returns its outputs
Observer = Callable[[Arrays, Callable[[Arrays], Arrays]], Arrays]

_TICK = 1e-6  # that passes whenever the clock is read, so that busy waits end


class Clock:
  """A clock that a sleep only moves on, and that keeps up with the physics.

  Other threads than the script's own, such as a gamepad's, keep the true clock.
  """

  def __init__(self) -> None:
    self.threads = {threading.main_thread()}
    self._elapsed = self._simulated = 0.0
    self._sleep = time.sleep
    time.sleep = self._slept  # type: ignore[assignment]
    for name in ('time', 'perf_counter', 'monotonic'):
      for suffix, unit, kind in (('', 1, float), ('_ns', 1e9, int)):
        true = getattr(time, name + suffix)
        read = functools.partial(self._read, true, true(), unit, kind)
        setattr(time, name + suffix, read)

  def _slept(self, seconds: float) -> None:
    if threading.current_thread() in self.threads:
      self._elapsed += seconds
    else:
      self._sleep(seconds)

  def _read(
    self, true: Callable[[], float], start: float, unit: float, kind: type
  ) -> float:
    if threading.current_thread() not in self.threads:
      return true()
    self._elapsed += _TICK
    return start + kind(self._elapsed * unit)

  def stepped(self, seconds: float) -> None:
    self.threads.add(threading.current_thread())
    self._simulated = max(self._simulated, self._elapsed - seconds) + seconds
    self._elapsed = max(self._elapsed, self._simulated)


def _nothing(*_: Any, **__: Any) -> None:
  pass


class _Handle(contextlib.AbstractContextManager['_Handle']):
  """What `launch_passive` returns."""

  def __init__(self, model: Any, data: Any, **_: Any) -> None:
    self.m, self.d, self._is_open = model, data, True
    self.cam, self.opt = mujoco.MjvCamera(), mujoco.MjvOption()
    self.perturb = mujoco.MjvPerturb()
    self.user_scn = mujoco.MjvScene(model, 10_000)
    self.viewport = mujoco.MjrRect(0, 0, 640, 480)
    self.lock = contextlib.nullcontext

  def __getattr__(self, name: str) -> Any:
    return _nothing  # sync, and the methods that draw

  def is_running(self) -> bool:
    return self._is_open

  def close(self) -> None:
    self._is_open = False

  def __exit__(self, *_: object) -> None:
    self.close()


def _launch(
  model: Any = None, data: Any = None, *, loader: Any = None, **_: Any
) -> None:
  if loader:
    model, data = loader()[:2]
  data = data or mujoco.MjData(model)
  while True:
    mujoco.mj_step(model, data)


def remove_windows() -> None:
  """Replaces MuJoCo's viewer, and GLFW for a script that draws by itself."""
  viewer = types.ModuleType('mujoco.viewer')
  vars(viewer).update(
    Handle=_Handle,
    launch=_launch,
    launch_passive=_Handle,
    launch_from_path=lambda path: _launch(mujoco.MjModel.from_xml_path(path)),
  )
  sys.modules[viewer.__name__] = mujoco.viewer = viewer
  for name in dir(mujoco):
    if name.startswith('mjr_') or name in ('MjrContext', 'GLContext'):
      setattr(mujoco, name, mock.Mock())
  os.environ['MPLBACKEND'] = 'agg'

  def no_glfw(glfw: types.ModuleType) -> None:
    for name, value in vars(glfw).items():
      if isinstance(value, types.FunctionType):
        setattr(glfw, name, _nothing)
    vars(glfw).update(
      init=lambda: True,
      create_window=lambda *_, **__: object(),
      get_time=time.monotonic,
      get_framebuffer_size=lambda _: (640, 480),
      get_window_size=lambda _: (640, 480),
      get_video_mode=lambda _: types.SimpleNamespace(size=(640, 480)),
    )

  _when_imported('glfw', no_glfw)


def _when_imported(name: str, edit: Callable[[Any], None]) -> None:
  """Edits a module when the script loads it, since loading it is slow."""
  if name in sys.modules:
    edit(sys.modules[name])
    return

  class Finder(importlib.abc.MetaPathFinder):
    def find_spec(self, fullname: str, *_: Any) -> Any:  # type: ignore[override]
      if fullname != name:
        return None
      sys.meta_path.remove(self)
      spec: Any = importlib.util.find_spec(name)
      sys.meta_path.insert(0, self)
      if spec is not None:
        execute = spec.loader.exec_module

        def edited(module: Any) -> None:
          execute(module)
          edit(module)

        spec.loader.exec_module = edited
      return spec

  sys.meta_path.insert(0, Finder())


def watch_networks(observer: Observer) -> None:
  """Sends each call of ONNX Runtime and of a PyTorch module through us."""
  _when_imported('onnxruntime', functools.partial(_watch_onnx, observer))
  _when_imported('torch', functools.partial(_watch_torch, observer))


def _watch_onnx(observer: Observer, runtime: Any) -> None:
  original = runtime.InferenceSession.run

  def run(
    session: Any, output_names: Any, input_feed: Any, run_options: Any = None
  ) -> Arrays:
    names = sorted(input_feed, key=lambda name: 'obs' not in name)
    given = [np.asarray(input_feed[name]) for name in names]

    def network(inputs: Arrays) -> Arrays:
      feed = {
        name: input_feed[name] if new is old else new
        for name, new, old in zip(names, inputs, given, strict=True)
      }
      return original(session, output_names, feed, run_options)

    return observer(given, network)

  runtime.InferenceSession.run = run


def _watch_torch(observer: Observer, torch: Any) -> None:
  inside = threading.local()

  def through(forward: Callable[..., Any], *given: Any, **options: Any) -> Any:
    if getattr(inside, 'call', False) or not (
      given and torch.is_tensor(given[0])
    ):
      return forward(*given, **options)
    results: list[Any] = []

    def network(inputs: Arrays) -> Arrays:
      first = torch.tensor(inputs[0]).to(given[0])
      results.append(forward(first, *given[1:], **options))
      several = isinstance(results[-1], Sequence)
      action = results[-1][0] if several else results[-1]
      return [action.numpy(force=True)] if torch.is_tensor(action) else []

    inside.call = True
    try:
      outputs = observer([given[0].numpy(force=True)], network)
    finally:
      inside.call = False
    result = results[-1]
    if not outputs:
      return result
    if isinstance(result, Sequence):
      return torch.tensor(outputs[0]).to(result[0]), *result[1:]
    return torch.tensor(outputs[0]).to(result)

  call, load = torch.nn.Module.__call__, torch.jit.load

  def called(module: Any, *given: Any, **options: Any) -> Any:
    return through(functools.partial(call, module), *given, **options)

  def loaded(*given: Any, **options: Any) -> Any:
    module = load(*given, **options)
    vars(module)['forward'] = functools.partial(through, module.forward)
    return module

  torch.nn.Module.__call__, torch.jit.load = called, loaded
