"""Stands in for uv, and for the Python of each environment that it makes.

Tests have no network. So a release here is the installed MuJoCo twice, as the
reference and as the backend, each with the faults that a test's file lists:

    refused   uv cannot install it
    unloaded  its MuJoCo cannot load the model
    crashes   the backend kills the process
    mujoco    a factor on the reference's gravity
    backend   a factor on the backend's gravity
    damping   a factor on the backend's damping
    qvel      the speed of the first state
"""

import copy
import json
import os
import pathlib
import re
import shlex
import signal
import sys


def _program(path, *arguments):
  words = shlex.join([sys.executable, '-I', __file__, *map(str, arguments)])
  path.parent.mkdir(parents=True, exist_ok=True)
  path.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
  path.chmod(0o755)


def publish(folder, releases):
  """Writes a `uv` into a folder. It logs each install to `installs` there."""
  file = folder / 'releases.json'
  file.write_text(json.dumps({'path': sys.path, 'releases': releases}))
  _program(folder / 'uv', file, 'uv')


def _numbers(version):
  return (*map(int, version.split('.')), 0, 0)[:4]


def _uv(file, releases, arguments):
  if arguments[:2] == ['pip', 'compile']:
    name, equal, last = re.split('<(=?)', sys.stdin.read())
    fitting = [
      each
      for each in releases
      if _numbers(each) < _numbers(last) or (equal and each == last)
    ]
    if not fitting:
      sys.exit('error: No solution found when resolving dependencies')
    print(f'{name}=={fitting[-1]}')
  elif arguments[:2] == ['pip', 'install']:
    release = re.search(r'==(\S+)', ' '.join(arguments))[1]
    with open(file.with_name('installs'), 'a') as log:
      print(release, file=log)
    if releases[release].get('refused'):
      sys.exit('error: no wheel for this platform')
    python = arguments[arguments.index('--python') + 1]
    _program(pathlib.Path(python), file, release)


def _plant(release, faults):
  from mujoco_parity import errors
  from mujoco_parity.engines import backend
  from mujoco_parity.engines import registry
  from mujoco_parity.engines.native import engine
  from mujoco_parity.engines.reference import evaluator
  from mujoco_parity.io import models

  load, gravity = models.load, faults.get('mujoco', 1)

  def loaded(source):
    if faults.get('unloaded'):
      raise errors.InputError(f'cannot load {source}: unknown attribute')
    mjm = load(source)
    mjm.opt.gravity *= gravity
    mjm.key_qvel[:] = faults.get('qvel', 1)
    return mjm

  class Backend(engine.Backend):
    def __init__(self, mjm, options):
      if faults.get('crashes'):
        os.kill(os.getpid(), signal.SIGKILL)
      backend.Backend.__init__(self, mjm, options)
      own = copy.copy(mjm)
      own.opt.gravity *= faults.get('backend', 1) / gravity
      own.dof_damping *= faults.get('damping', 1)
      self._engine = evaluator.installed(own)

    def same_source_in_float64(self, mjm):
      return None

  models.load = loaded
  registry.find = lambda name: Backend
  registry.versions = lambda: {'mujoco': '.'.join(release.split('.')[:3])}


def _main():
  name, role, *arguments = sys.argv[1:]
  file = pathlib.Path(name)
  listed = json.loads(file.read_text())
  if role == 'uv':
    _uv(file, listed['releases'], arguments)
    return
  sys.path[:] = listed['path']
  _plant(role, listed['releases'][role])
  _, _, code, *sys.argv[1:] = arguments
  exec(code, {})


if __name__ == '__main__':
  _main()
