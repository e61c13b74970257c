"""Keeps a forked child from waiting for OpenMP threads that only its parent has.

A thread's team is dismissed before it forks, so the child starts one of its own. Where that did
not happen, the child keeps to one thread. The team may be another library's, such as torch's.
"""

import os
from pathlib import Path

cdef extern from "cpu.h":
    bint dismiss_team()

# In the flags of /proc/self/stat: this process was forked, and has run no new program since.
cdef int PF_FORKNOEXEC = 0x40


cdef bint was_forked():
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return False
    return int(fields[6]) & PF_FORKNOEXEC


cdef bint has_lost_team = was_forked()
cdef bint was_dismissed = False


def _before_fork():
    global was_dismissed
    was_dismissed = not has_lost_team and dismiss_team()


def _in_child():
    global has_lost_team
    has_lost_team = not was_dismissed


os.register_at_fork(before=_before_fork, after_in_child=_in_child)


cdef int usable_threads(int wanted) noexcept:
    return 1 if has_lost_team else wanted
