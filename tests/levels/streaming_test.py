"""Results do not depend on the threads or the chunks."""

import dataclasses
import os
from unittest import mock

from absl.testing import absltest
import numpy as np

from mujoco_parity.commands.check import checking
from mujoco_parity.core import fields
from mujoco_parity.judge import findings
from mujoco_parity.levels import comparison
from mujoco_parity.report import envelope
from tests import fixture
from tests import tiers


class StreamingTest(absltest.TestCase):
  def _run(self, threads, chunk):
    mjm = fixture.example('humanoid')
    variant = fixture.variant(mjm, 'geom_size', (slice(None), 0), shift=4e-6)
    job = checking.Job(mjm, checking.Request(steps=90, backend_model=variant))
    with mock.patch.dict(os.environ, MUJOCO_PARITY_THREADS=str(threads)):
      states = job.sample().states
      setup = dataclasses.replace(job.setup('warp', states), chunk=chunk)
      return comparison.Comparison(setup).run(states, step=True)

  @tiers.scheduled
  def test_same_findings_and_errors(self):
    one, other = self._run(1, None), self._run(5, 17)
    self.assertNotEmpty(findings.of(one))
    self.assertEqual(
      envelope.plain(findings.of(one)), envelope.plain(findings.of(other))
    )
    for stage in fields.STAGES:
      np.testing.assert_allclose(
        other.error(stage), one.error(stage), 1e-6, 1e-6, err_msg=stage
      )


if __name__ == '__main__':
  absltest.main()
