"""Headless Chromium, driven by Playwright."""

import contextlib
import os
import pathlib
import shutil
import tempfile

from playwright import sync_api

_MILLISECONDS = 180_000
# WebGL without a GPU
_FLAGS = ['--use-angle=swiftshader', '--enable-unsafe-swiftshader']


def _program():
  for name in (
    os.environ.get('MUJOCO_PARITY_CHROMIUM', ''),
    'chromium-headless-shell',
    'chromium',
    'google-chrome',
  ):
    if found := shutil.which(name):
      return os.path.abspath(found)
  raise RuntimeError('put Chromium on PATH, or in MUJOCO_PARITY_CHROMIUM')


class Browser:
  """One tab, and the errors and requests of the page that it last opened."""

  def __init__(self):
    self.errors, self.requests = [], []
    with contextlib.ExitStack() as stack:
      home = stack.enter_context(
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
      )
      chromium = stack.enter_context(
        sync_api.sync_playwright()
      ).chromium.launch(
        executable_path=_program(), args=_FLAGS, env=os.environ | {'HOME': home}
      )
      stack.callback(chromium.close)
      self.page = chromium.new_page(viewport={'width': 1160, 'height': 900})
      self.close = stack.pop_all().close
    self.page.set_default_timeout(_MILLISECONDS)
    self.page.on('request', lambda request: self.requests.append(request.url))
    self.page.on('pageerror', lambda error: self.errors.append(str(error)))
    self.page.on('console', self._on_console)
    self.page.on('dialog', self._on_dialog)

  def _on_console(self, message):
    if message.type == 'error':
      self.errors.append(message.text)

  def _on_dialog(self, dialog):
    self.errors.append(f'a dialog opened: {dialog.message}')
    dialog.dismiss()

  def open(self, path):
    self.errors, self.requests = [], []
    self.page.goto(pathlib.Path(path).absolute().as_uri())

  def run(self, script):
    """Returns the value of an expression, awaited if it is a promise."""
    return self.page.evaluate(script)

  def click(self, selector, across=0.5):
    """Moves the mouse some way across an element, and clicks there."""
    element = self.page.locator(selector).first
    element.scroll_into_view_if_needed()
    box = element.bounding_box()
    self.page.mouse.click(
      box['x'] + across * box['width'], box['y'] + box['height'] / 2
    )
