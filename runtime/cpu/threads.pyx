"""The thread pool.

The caller works too, and takes over the tasks of any worker that is late. So a call never waits
for a thread that is not running, as it would at an OpenMP barrier when the cores are busy.
"""

import os
from numbers import Integral

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport ceil
from libc.signal cimport SIGBUS, SIGFPE, SIGILL, SIGSEGV
from libc.stdint cimport int64_t, intptr_t, uint64_t
from posix.signal cimport SIG_SETMASK, sigdelset, sigfillset, sigset_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from .primitives cimport (
    atomic_add, atomic_exchange, atomic_load, atomic_store, enter_default_mode, pause, restore_mode,
    stream_fence,
)

from ...registry.errors import ArgumentError
from .limits import usable_cores


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_create(pthread_t*, void*, void* (*)(void*) noexcept nogil, void*)
    int pthread_join(pthread_t, void**)
    int pthread_mutex_init(pthread_mutex_t*, void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, void*)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)
    int pthread_cond_broadcast(pthread_cond_t*)

cdef extern from "<signal.h>" nogil:
    int pthread_sigmask(int, sigset_t*, sigset_t*)

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef enum:
    MAX_THREADS = 256
    GATE_OPEN = 1 << 20
    SPINS_PER_YIELD = 128
    SPIN_NANOSECONDS = 200000
    ROUND_NANOSECONDS = 100000000

cdef struct Counter:
    int64_t value
    int64_t start
    int64_t end
    char rest_of_two_cache_lines[104]

cdef struct Pool:
    Counter owned     # 1 while a caller uses the pool; other callers run alone
    Counter epoch     # counts jobs
    Counter gate      # GATE_OPEN while workers may join, plus the number that are in
    Counter sleepers
    Counter queues[MAX_THREADS]
    task_t function
    void* job
    int workers
    bint backwards
    int started
    int64_t stopping
    pthread_t threads[MAX_THREADS]
    pthread_mutex_t mutex
    pthread_cond_t wake

cdef Pool pool
cdef int thread_limit = 1
cdef int64_t last_declined = 0


cdef int workers_for(double work, bint threaded) noexcept nogil:
    global last_declined
    cdef int64_t previous
    if not threaded or work < WORK_WORTH_THREADS:
        return 1
    if work < WORK_WORTH_WAKING and atomic_load(&pool.sleepers.value) >= pool.started:
        # Waking costs more than this call gains, unless calls come in quick succession.
        previous, last_declined = last_declined, nanoseconds()
        if last_declined - previous > SPIN_NANOSECONDS:
            return 1
    return <int>min(<double>thread_limit, 2 * work / WORK_WORTH_THREADS)


cdef int launch(task_t function, void* job, Py_ssize_t tasks, int workers, double work) except -1:
    """Run every task once, in the default floating-point mode, unless a signal handler raises.

    Long work runs in rounds. Between them the pool is at rest, so a handler may call nnc or fork.
    """
    cdef Py_ssize_t done = 0, count
    cdef int64_t began
    cdef double pace
    if work < WORK_WORTH_WAKING:
        run_tasks(function, job, 0, tasks, workers)
        return 0
    pace = tasks * (<double>MOST_WORK_PER_TASK * workers / work)
    while done < tasks:
        PyErr_CheckSignals()
        count = <Py_ssize_t>min(workers * ceil(pace / workers), <double>(tasks - done))
        with nogil:
            began = nanoseconds()
            run_tasks(function, job, done, count, workers)
            pace = count * min(<double>ROUND_NANOSECONDS / (nanoseconds() - began + 1), 16.0)
        done += count
    return 0


cdef void run_tasks(
    task_t function, void* job, Py_ssize_t first, Py_ssize_t tasks, int workers
) noexcept nogil:
    cdef uint64_t mode = enter_default_mode()
    cdef Py_ssize_t task
    if workers > 1 and tasks > 1 and not atomic_exchange(&pool.owned.value, 1):
        share(function, job, first, tasks, workers)
        atomic_store(&pool.owned.value, 0)
    else:
        for task in range(first, first + tasks):
            function(job, task, 0)
    restore_mode(mode)


cdef void start_workers(int workers) noexcept nogil:
    """Workers inherit a mask that leaves signals to the program's own threads, but for faults."""
    cdef sigset_t blocked, callers
    sigfillset(&blocked)
    sigdelset(&blocked, SIGSEGV)
    sigdelset(&blocked, SIGBUS)
    sigdelset(&blocked, SIGFPE)
    sigdelset(&blocked, SIGILL)
    pthread_sigmask(SIG_SETMASK, &blocked, &callers)
    while pool.started + 1 < workers:
        if pthread_create(
            &pool.threads[pool.started], NULL, serve, <void*><intptr_t>(pool.started + 1)
        ):
            break
        pool.started += 1
    pthread_sigmask(SIG_SETMASK, &callers, NULL)


cdef void share(
    task_t function, void* job, Py_ssize_t first, Py_ssize_t tasks, int workers
) noexcept nogil:
    cdef int worker
    cdef unsigned spins = 0
    if pool.started + 1 < workers:
        start_workers(workers)
    pool.function, pool.job, pool.workers = function, job, workers
    # A worker gets the same part of the data in every call, and starts where it last ended:
    # one call's results, which the next often reads, are then still in its cache.
    pool.backwards = not pool.backwards
    for worker in range(workers):
        pool.queues[worker].start = pool.queues[worker].value = first + tasks * worker // workers
        pool.queues[worker].end = first + tasks * (worker + 1) // workers
    atomic_add(&pool.gate.value, GATE_OPEN)
    announce()
    take_tasks(0)
    atomic_add(&pool.gate.value, -GATE_OPEN)
    while atomic_load(&pool.gate.value):
        relax(&spins)


cdef void announce() noexcept nogil:
    atomic_add(&pool.epoch.value, 1)
    if atomic_load(&pool.sleepers.value):
        pthread_mutex_lock(&pool.mutex)
        pthread_cond_broadcast(&pool.wake)
        pthread_mutex_unlock(&pool.mutex)


cdef void take_tasks(int worker) noexcept nogil:
    cdef Counter* queue
    cdef int64_t task
    cdef int turn
    for turn in range(pool.workers):
        queue = &pool.queues[(worker + turn) % pool.workers]
        while atomic_load(&queue.value) < queue.end:
            task = atomic_add(&queue.value, 1)
            if task < queue.end:
                task = queue.start + queue.end - 1 - task if pool.backwards else task
                pool.function(pool.job, task, worker)
    stream_fence()


cdef bint relax(unsigned* spins) noexcept nogil:
    """One turn of a busy wait. Now and then it offers the core to others, and returns true."""
    pause()
    spins[0] += 1
    if spins[0] % SPINS_PER_YIELD:
        return False
    sched_yield()
    return True


cdef int64_t nanoseconds() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return <int64_t>now.tv_sec * 1000000000 + now.tv_nsec


cdef void wait_for_job(int64_t seen, int64_t spin_until) noexcept nogil:
    cdef unsigned spins = 0
    while atomic_load(&pool.epoch.value) == seen:
        if relax(&spins) and nanoseconds() > spin_until:
            pthread_mutex_lock(&pool.mutex)
            atomic_add(&pool.sleepers.value, 1)
            while atomic_load(&pool.epoch.value) == seen:
                pthread_cond_wait(&pool.wake, &pool.mutex)
            atomic_add(&pool.sleepers.value, -1)
            pthread_mutex_unlock(&pool.mutex)


cdef void* serve(void* argument) noexcept nogil:
    cdef int worker = <int><intptr_t>argument
    cdef int64_t seen, spin_until = 0
    enter_default_mode()
    while True:
        seen = atomic_load(&pool.epoch.value)
        if atomic_load(&pool.stopping):
            return NULL
        if atomic_add(&pool.gate.value, 1) & GATE_OPEN and worker < pool.workers:
            take_tasks(worker)
        atomic_add(&pool.gate.value, -1)
        spin_until = nanoseconds() + SPIN_NANOSECONDS
        wait_for_job(seen, spin_until)


def _stop_for_fork():
    """Threads do not survive a fork, so end them; the next large call starts new ones."""
    cdef unsigned spins = 0
    cdef int index
    with nogil:
        while atomic_exchange(&pool.owned.value, 1):
            relax(&spins)
        atomic_store(&pool.stopping, 1)
        announce()
        for index in range(pool.started):
            pthread_join(pool.threads[index], NULL)
        pool.started = pool.stopping = 0


def _resume_after_fork():
    atomic_store(&pool.owned.value, 0)


def get_threads() -> int:
    """The most threads that a call uses."""
    return thread_limit


def set_threads(count) -> None:
    """Set the most threads that a call uses. Results do not depend on it."""
    global thread_limit
    if isinstance(count, bool) or not isinstance(count, Integral) or count < 1:
        raise ArgumentError(f"the thread count must be an int from 1 up, not {count!r}")
    thread_limit = min(count, MAX_THREADS)


def _default_threads():
    # OpenMP allows a list, whose first is the outer level, and leaves bad values to us.
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if first.isdecimal() and int(first):
        return int(first)
    return usable_cores()


pthread_mutex_init(&pool.mutex, NULL)
pthread_cond_init(&pool.wake, NULL)
set_threads(_default_threads())
os.register_at_fork(
    before=_stop_for_fork, after_in_parent=_resume_after_fork, after_in_child=_resume_after_fork
)
