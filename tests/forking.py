"""Starts Python processes by forking a server that has done the slow imports, which are most of a short process.

Inside `preloaded()`, `subprocess.Popen` starts a Python command this way. The result is a real child of the caller, with
its own streams, folder, environment and random state. Signals reach it, and its exit handlers run.
This needs Linux and a torch without CUDA. Elsewhere processes start as usual.
"""

import atexit
import ctypes
import gc
import importlib
import inspect
import itertools
import os
import runpy
import socket
import subprocess
import sys
import threading
import types
from contextlib import nullcontext
from functools import cache
from multiprocessing.connection import Connection
from unittest import mock

import numpy as np
import torch

PRELOAD = [
    "chardet",
    "dalsegno.cli",
    "dalsegno.plot.figures",
    "dalsegno.recipes.engine.training",
    "dalsegno.recipes.vocoder.train",
    "pytest",
    "scipy.signal",
    "torch._dynamo",
    "torch.distributed.fsdp",
    "torch.distributed.launcher",
]
PR_SET_CHILD_SUBREAPER = 36
ENVIRONMENT = dict(os.environ)  # Before any test changes it.
# Forks share their server's order of sets. With two servers in turn, a resume that depends on that order still fails.
TURNS = itertools.cycle([1, 2])
execute_child = subprocess.Popen._execute_child


def preloaded(*modules):
    """`modules` are imported too, in this and all later processes."""
    PRELOAD.extend(name for name in modules if name not in PRELOAD)
    if sys.platform != "linux" or torch.version.cuda:
        return nullcontext()
    return mock.patch.object(subprocess.Popen, "_execute_child", fork_child)


@cache
def server(hash_seed):
    ours, theirs = socket.socketpair()
    with theirs, mock.patch.object(subprocess.Popen, "_execute_child", execute_child):
        process = subprocess.Popen(
            [sys.executable, "-P", __file__, str(theirs.fileno())],
            env=ENVIRONMENT | {"PYTHONHASHSEED": str(hash_seed)},
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    atexit.register(lambda: (ours.close(), process.kill(), process.communicate()))
    assert ours.recv(1), process.stdout.read().decode()
    return ours, Connection(os.dup(ours.fileno()))


def fork_child(popen, *arguments):
    call = types.SimpleNamespace(**inspect.signature(execute_child).bind(popen, *arguments).arguments)
    command = [os.fspath(word) for word in call.args] if isinstance(call.args, list | tuple) else []
    words = command[2:] if command[1:2] == ["-P"] else command[1:]
    if command[:1] != [sys.executable] or not (words[0] in ("-c", "-m") or words[0].endswith(".py")):
        return execute_child(popen, *arguments)
    assert not (call.preexec_fn or call.pass_fds), "a preloaded process takes neither"
    streams = [own if given == -1 else given for own, given in enumerate([call.p2cread, call.c2pwrite, call.errwrite])]
    environment = dict(os.environ if call.env is None else call.env)
    channel, messages = server(next(TURNS))
    # The process is forked twice. When the one in between ends, Linux hands it to us, so that we can wait for it.
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        socket.send_fds(channel, [b"."], streams)
        messages.send(
            (PRELOAD, call.start_new_session, (command, words, os.path.abspath(call.cwd or "."), environment))
        )
        popen.pid = messages.recv()
    finally:
        prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    popen._child_created = True
    popen._close_pipe_fds(call.p2cread, call.p2cwrite, call.c2pread, call.c2pwrite, call.errread, call.errwrite)
    return None


def serve(channel):
    """Returns in each new process, with its command."""
    messages = Connection(os.dup(channel.fileno()))
    channel.send(b".")
    while streams := socket.recv_fds(channel, 1, 3)[1]:
        modules, own_session, request = messages.recv()
        for name in modules:
            importlib.import_module(name)
        gc.freeze()
        reading, writing = os.pipe()
        if not (between := os.fork()):
            if os.fork():
                os._exit(0)
            if own_session:
                os.setsid()
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
            os.write(writing, str(os.getpid()).encode())
            break
        os.waitpid(between, 0)
        messages.send(int(os.read(reading, 20)))
        for descriptor in (*streams, reading, writing):
            os.close(descriptor)
    else:
        sys.exit()
    for descriptor in (*streams, reading, writing):
        os.close(descriptor)
    messages.close()
    channel.close()
    return request


def run(command, words, folder, environment):
    """Does what the interpreter does with a command line."""
    os.chdir(folder)
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    os.environ.clear()
    os.environ.update(environment)
    np.random.seed()
    torch.default_generator.seed()
    first = {"-c": "", "-m": folder}.get(words[0], os.path.dirname(os.path.realpath(words[0])))
    added = [os.path.abspath(each) for each in environment.get("PYTHONPATH", "").split(os.pathsep) if each]
    sys.path[:] = [first] * (command[1] != "-P") + added + [each for each in sys.path if each not in inherited]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.orig_argv = command
    if words[0] == "-m":
        sys.argv = ["-m", *words[2:]]
        runpy._run_module_as_main(words[1])
    elif words[0] == "-c":
        sys.argv = ["-c", *words[2:]]
        exec(words[1], vars(main))
    else:
        sys.argv, main.__file__, main.__spec__ = words, os.path.abspath(words[0]), None
        with open(main.__file__, "rb") as file:
            code = compile(file.read(), main.__file__, "exec")
        exec(code, vars(main))


def run_and_exit(request):
    """Ends as the interpreter does, but without taking torch's modules apart, which would cost most of a second."""
    try:
        run(*request)
        status = 0
    except SystemExit as exit:
        status = exit.code or 0
        if not isinstance(status, int):
            raise
    threading._shutdown()
    atexit._run_exitfuncs()
    vars(sys.modules["__main__"]).clear()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    run_and_exit(serve(socket.socket(fileno=int(sys.argv[1]))))
