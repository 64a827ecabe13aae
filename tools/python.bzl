"""Python programs and tests that start through test_main.py."""

load("@rules_python//python:py_test.bzl", "py_test")

_MAIN = Label(":test_main.py")

def launch(rule, name, args, srcs = [], **kwargs):
    """Declares a py_test or py_binary that runs `python ARGS` in its runfiles."""
    rule(
        name = name,
        srcs = srcs + [_MAIN],
        args = args,
        legacy_create_init = False,
        main = _MAIN,
        **kwargs
    )

def python_test(name, src, data = [], env = {}, files = {}, **kwargs):
    """Declares a py_test that runs the file `src`.

    Args:
      name: of the test.
      src: its source.
      data: as for py_test.
      env: as for py_test.
      files: for each environment variable, the labels whose paths it lists.
      **kwargs: passed to the py_test.
    """
    paths = {
        variable: " ".join(["$(rootpath {})".format(label) for label in labels])
        for variable, labels in files.items()
    }
    launch(
        py_test,
        name,
        ["$(rootpath {})".format(src)],
        srcs = [src],
        data = data + [label for labels in files.values() for label in labels],
        env = env | paths,
        **kwargs
    )
