import contextlib


def serving(controls, config):
    return contextlib.nullcontext(None)
