"""onnxruntime on an emulated processor that has AVX2 and no VNNI.

The runtime picks its kernels by CPU, so a newer one cannot show their 16-bit saturation. This file
is also the program that runs under the emulator, answering pickled requests on its pipes.
"""

import atexit
import pickle
import platform
import shutil
import subprocess
import sys
from functools import cache

import onnxruntime

EMULATOR = shutil.which("qemu-x86_64") if platform.machine() == "x86_64" else None


def open_session(model, settings, optimized_path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.optimized_model_filepath = str(optimized_path)
    for setting in settings.items():
        options.add_session_config_entry(*setting)
    return onnxruntime.InferenceSession(model, options)


class EmulatedSession:
    """Takes the arguments of `open_session`."""

    def __init__(self, *arguments):
        self._arguments = arguments

    def run(self, names, feeds):
        _send((self._arguments, names, feeds), _worker().stdin)
        answer = pickle.load(_worker().stdout)
        if isinstance(answer, Exception):
            raise answer
        return answer


def _send(message, pipe):
    pickle.dump(message, pipe)
    pipe.flush()


@cache
def _worker():
    command = [EMULATOR, "-cpu", "Haswell,check=off", sys.executable, "-P", __file__]
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(worker.communicate)
    return worker


def _serve():
    while sys.stdin.buffer.peek():
        arguments, names, feeds = pickle.load(sys.stdin.buffer)
        try:
            answer = open_session(*arguments).run(names, feeds)
        except Exception as error:
            answer = RuntimeError(str(error))
        _send(answer, sys.stdout.buffer)


if __name__ == "__main__":
    _serve()
