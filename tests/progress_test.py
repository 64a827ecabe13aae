"""The line of progress on a terminal."""

import logging
import os
import pty
import tty
from unittest import mock

from absl.testing import absltest

from mujoco_parity import progress


class TerminalTest(absltest.TestCase):
  def setUp(self):
    super().setUp()
    self.screen, device = pty.openpty()
    self.addCleanup(os.close, self.screen)
    tty.setraw(device)
    handler = progress.Terminal(self.enter_context(open(device, 'w')))
    logger = logging.Logger('test', logging.INFO)
    logger.addHandler(handler)
    self.enter_context(mock.patch.object(progress, 'LOGGER', logger))
    self.enter_context(mock.patch.object(progress, '_TERMINAL_PACE', (0, 0.01)))

  def _until(self, text):
    shown = ''
    while text not in shown:
      shown += os.read(self.screen, 4096).decode()
    return shown

  def test_a_bar_counts_the_parts_on_one_line_and_is_erased(self):
    with progress.task('compiling', 4, 'kernels') as task:
      task.done = 1
      shown = self._until('1 of 4 kernels')
    os.write(progress.LOGGER.handlers[0].stream.fileno(), b'verdict')
    shown += self._until('verdict')
    self.assertIn('[#####               ] compiling: 1 of 4 kernels', shown)
    self.assertNotIn('\n', shown)
    self.assertEndsWith(shown, '\r\x1b[Kverdict')

  def test_a_name_stays_text_and_fits_the_line(self):
    with progress.task('\x1b[31mred' + 'd' * 200):
      shown = self._until('red')
    self.assertNotIn('\x1b[31m', shown)
    self.assertLess(max(map(len, shown.split('\r\x1b[K'))), 80)


if __name__ == '__main__':
  absltest.main()
