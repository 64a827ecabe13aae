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

def python_test(name, src, **kwargs):
    """Declares a py_test that runs the file `src`."""
    launch(py_test, name, ["$(rootpath {})".format(src)], srcs = [src], **kwargs)
