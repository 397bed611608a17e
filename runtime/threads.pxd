ctypedef void (*task_t)(void* job, Py_ssize_t task, int worker) noexcept nogil

cdef enum:
    # Work is counted in units of adding one byte's worth of cached floats, about 0.02 ns.
    WORK_WORTH_THREADS = 200000
    WORK_PER_TASK = 100000

cdef int workers_for(double work, bint threaded) noexcept nogil
cdef void run_tasks(task_t function, void* job, Py_ssize_t tasks, int workers) noexcept nogil
