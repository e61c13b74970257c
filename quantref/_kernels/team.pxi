# How threads wait for each other, and when they are better off alone.

from posix.time cimport CLOCK_MONOTONIC, clock_gettime, nanosleep, timespec

cdef extern from "cpu.h" nogil:
    int team_size()
    void spin_pause()

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from * nogil:
    enum:
        ACQUIRE "__ATOMIC_ACQUIRE"
        RELEASE "__ATOMIC_RELEASE"
    long atomic_load "__atomic_load_n"(long* p, int order)
    void atomic_store "__atomic_store_n"(long* p, long value, int order)
    long atomic_add "__atomic_add_fetch"(long* p, long value, int order)

cdef enum:
    SPINS_BEFORE_YIELD = 200
    SPINS_BEFORE_SLEEP = 5000

cdef double PATIENCE_SECONDS = 0.02


cdef double now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + 1e-9 * time.tv_nsec


cdef inline double wait_for(long* counter, long awaited) noexcept nogil:
    """Returns the seconds that it waited, beyond a brief spin."""
    cdef long spins = 0
    cdef double start = 0
    cdef timespec nap = timespec(0, 20_000)
    while atomic_load(counter, ACQUIRE) < awaited:
        spins += 1
        if spins < SPINS_BEFORE_YIELD:
            spin_pause()
        elif spins == SPINS_BEFORE_YIELD:
            start = now()
        elif spins < SPINS_BEFORE_SLEEP:
            sched_yield()
        else:
            nanosleep(&nap, NULL)
    return now() - start if start else 0


# While other work holds the cores, a team waits milliseconds for its slowest member, and one thread
# is many times faster. So a program counts what its team has cost, and rests it for a while.
cdef struct Ledger:
    double loss  # in seconds, against one thread
    double rest_until


cdef inline bint is_resting(Ledger* ledger) noexcept:
    if ledger.rest_until and now() > ledger.rest_until:
        ledger.rest_until = 0
    return ledger.rest_until != 0


cdef inline void book_run(Ledger* ledger, double seconds, double seconds_alone) noexcept:
    ledger.loss = max(ledger.loss + seconds - seconds_alone, 0)
    if ledger.loss > PATIENCE_SECONDS:
        ledger.rest_until = now() + min(5 * ledger.loss, 1)
        ledger.loss = PATIENCE_SECONDS / 2
