ctypedef void (*task_t)(void* job, Py_ssize_t task, int worker) noexcept nogil

cdef enum:
    # Work is counted in units of adding one byte's worth of cached floats, about 0.02 ns.
    WORK_WORTH_THREADS = 200000     # that are awake
    WORK_WORTH_WAKING = 1500000     # and worth releasing the GIL for
    WORK_PER_TASK = 100000

cdef int workers_for(double work, bint threaded) noexcept nogil
cdef void launch(task_t function, void* job, Py_ssize_t tasks, int workers, double work) noexcept
