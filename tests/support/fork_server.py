"""Imports the modules that it is given, and forks a program for each request on its input.

See forking.py. It imports little else, since each program inherits it all.
"""

import gc
import importlib
import json
import os
import runpy
import socket
import sys
import types
from pathlib import Path


def serve():
    """It returns only in a program's process, with what that is to run."""
    with socket.socket(fileno=os.dup(0)) as line, line.makefile("rb") as requests:
        while streams := socket.recv_fds(line, 1, 3)[1]:
            request = json.loads(requests.readline())
            adopted, tell_adopted = os.pipe()
            if (go_between := os.fork()) == 0:
                if (program := os.fork()) == 0:
                    os.close(tell_adopted)
                    os.read(adopted, 1)
                    os.close(adopted)
                    return request, streams
                line.sendall(b"%d" % program)
                os._exit(0)
            os.waitpid(go_between, 0)  # only now has the program been adopted
            for each in (*streams, adopted, tell_adopted):
                os.close(each)
            line.sendall(b"\n")
    sys.exit()


def run_as_main(source, filename, **names):
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(names)
    exec(compile(source, filename, "exec"), vars(main))


def become(program, cwd, env):
    def search_first(folder):
        if not sys.flags.safe_path:
            sys.path.insert(0, folder)

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    if program[0] == "-m":
        sys.argv[:] = ["-m", *program[2:]]
        search_first(cwd)
        runpy.run_module(program[1], run_name="__main__", alter_sys=True)
    elif program[0] == "-c":
        sys.argv[:] = ["-c", *program[2:]]
        search_first("")
        run_as_main(program[1], "<string>")
    else:
        sys.argv[:] = program
        script = Path(cwd, program[0])
        search_first(str(script.resolve().parent))
        run_as_main(script.read_bytes(), str(script), __file__=str(script))


if __name__ == "__main__":
    if not sys.flags.safe_path:
        del sys.path[0]
    for module in sys.argv[1:]:
        importlib.import_module(module)
    gc.freeze()  # or each program's collector would touch, and so copy, every page
    request, streams = serve()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    become(**request)
