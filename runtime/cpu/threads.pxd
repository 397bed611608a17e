ctypedef void (*task_t)(void* job, Py_ssize_t task, int worker) noexcept nogil

cdef enum:
    # Work is counted in units of adding one byte's worth of cached floats, about 0.02 ns.
    WORK_WORTH_THREADS = 200000     # that are awake
    WORK_WORTH_WAKING = 1500000     # and worth releasing the GIL for
    WORK_PER_TASK = 100000
    MOST_WORK_PER_TASK = 250000000  # Ctrl-C is noticed only between tasks

cdef int workers_for(double work, bint threaded) noexcept nogil
cdef int launch(task_t function, void* job, Py_ssize_t tasks, int workers, double work) except -1


cdef inline Py_ssize_t fewest_tasks(double work) noexcept nogil:
    """How many tasks `work` must be cut into, even on one thread, for Ctrl-C to end it soon."""
    return <Py_ssize_t>min(work / MOST_WORK_PER_TASK, 1e15) + 1
