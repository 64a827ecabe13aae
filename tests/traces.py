"""Traces as a user writes them: from docs/formats.md, with MuJoCo alone."""

import json

import mujoco
import numpy as np

from tests import fixture

_STATE = 'time qpos qvel act ctrl qacc_warmstart'.split()
_STEPPED = 'time qpos qvel act'.split()
_OUTPUTS = (
  'xpos xquat xanchor xaxis geom_xpos geom_xmat site_xpos site_xmat cam_xpos '
  'cam_xmat flexvert_xpos ten_length ten_velocity actuator_length '
  'actuator_velocity cinert xipos subtree_com cdof M act_dot actuator_force '
  'qfrc_actuator qfrc_passive cvel cdof_dot qfrc_bias qfrc_smooth qacc_smooth '
  'qacc qfrc_constraint sensordata subtree_linvel subtree_angmom cacc cfrc_ext '
  'cfrc_int energy'
).split()
_CONTACT = (
  'geom dim dist includemargin pos frame friction solref solimp solreffriction'
).split()
_ROW = 'pos margin frictionloss D vel aref force'.split()


def _read(mjd, names):
  values = {name: np.array(getattr(mjd, name)).ravel() for name in names}
  return {name: each for name, each in values.items() if each.size}


def _contacts(mjd):
  return [
    np.hstack([np.ravel(getattr(contact, name)) for name in _CONTACT])
    for contact in mjd.contact
  ]


def _rows(mjd):
  first = (mjd.efc_type.astype(np.int64) << 44) + (mjd.efc_id << 20)
  places = [(first[:row] == key).sum() for row, key in enumerate(first)]
  columns = [getattr(mjd, f'efc_{name}') for name in _ROW]
  return np.column_stack([first + places, *columns])


def _padded(tables, columns):
  result = np.full((len(tables), max(map(len, tables)), columns), np.nan)
  for padded, table in zip(result, tables, strict=True):
    padded[: len(table)] = np.reshape(table, (-1, columns))
  return result


def _stacked(prefix, rows):
  return {prefix + k: np.array([row[k] for row in rows]) for k in rows[0]}


def _round(mjd):
  for name in _STATE:
    setattr(mjd, name, np.float32(getattr(mjd, name)).astype(float))


def outputs(mjm, states):
  """Returns the arrays of a sound trace of some states, each a dict."""
  forward, stepped, contacts, rows = [], [], [], []
  for state in states:
    mjd, again = mujoco.MjData(mjm), mujoco.MjData(mjm)
    for each in (mjd, again):
      for name, values in state.items():
        setattr(each, name, np.squeeze(values))
      _round(each)
    mujoco.mj_forward(mjm, mjd)
    forward.append(_read(mjd, _OUTPUTS))
    contacts.append(_contacts(mjd))
    rows.append(_rows(mjd))
    mujoco.mj_step(mjm, again)
    stepped.append(_read(again, _STEPPED))
  arrays = _stacked('state/', states) | _stacked('output/', forward)
  arrays |= _stacked('output/step.', stepped)
  arrays = {name: np.float32(values) for name, values in arrays.items()}
  arrays['output/contact'] = _padded(contacts, 31)
  arrays['output/efc'] = _padded(rows, 8)
  return arrays


def record(mjm, steps=60, before_step=None):
  """Returns the arrays of a trace of one run, from the first keyframe if any.

  Args:
    mjm: the model.
    steps: how many to take.
    before_step: called with the step's number and the data, to plant a fault
      in the rollout that the next steps carry on from.
  """
  mjd = mujoco.MjData(mjm)
  if mjm.nkey:
    mujoco.mj_resetDataKeyframe(mjm, mjd, 0)
  sleeps = mjm.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP
  observed = [*_STEPPED, 'sensordata', *['tree_asleep'] * bool(sleeps)]
  states, after = [], []
  for step in range(steps):
    mjd.ctrl = 0.5 * np.sin(0.05 * step + np.arange(mjm.nu))
    _round(mjd)
    states.append(_read(mjd, _STATE))
    if before_step:
      before_step(step, mjd)
    mujoco.mj_step(mjm, mjd)
    after.append(_read(mjd, observed))
  rollout = {k: np.float32(v) for k, v in _stacked('rollout/', after).items()}
  return outputs(mjm, states) | rollout


def copied(arrays):
  return {name: values.copy() for name, values in arrays.items()}


def only(arrays, *names):
  """Returns the states, and the arrays whose names start with one of these."""
  kept = ('state/', *names)
  return {k: v.copy() for k, v in arrays.items() if k.startswith(kept)}


def save(path, arrays, **header):
  """Writes a trace, and returns the name of the backend that it is."""
  header = {'format': 'mujoco-parity trace', 'version': 1, **header}
  with open(path, 'wb') as file:
    np.savez(file, header=json.dumps(header), **arrays)
  return f'trace:{path}'


class TestCase(fixture.TestCase):
  """Judges traces through the public `check` and the command line."""

  def check(self, model, arrays, header=None, **options):
    name = save(self.folder / 'trace.npz', arrays, **(header or {}))
    return fixture.check(model, backend=name, **options)

  def cli(self, model, arrays, *flags):
    name = save(self.folder / 'trace.npz', arrays)
    return fixture.cli('check', model, f'--backend={name}', *flags)
