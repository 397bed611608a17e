"""What the driver of a contraction and the builds for each CPU level know of each other."""

cdef enum:
    # The order of a sum: each leaf of terms is a chain of fused multiply-adds, the leaves of each
    # branch add in order, and then the branches do.
    LEAF = 128
    BRANCH = 32 * LEAF
    TALLEST = 8  # of the register tiles, and at most half a panel wide

cdef enum Kind:
    FLOAT16
    BFLOAT16
    FLOAT
    SIGNED
    UNSIGNED
    BOOL

cdef struct Encoding:
    Kind kind
    int itemsize
    bint swapped
    bint native     # aligned, and in the machine's byte order
    bint plain      # native, and of the type that the product works in

# Where some consecutive rows, or columns, of an operand lie.
cdef struct Offsets:
    Py_ssize_t* bytes
    Py_ssize_t first
    Py_ssize_t count
    Py_ssize_t run        # this many in turn are `stride` bytes apart
    Py_ssize_t first_run  # but only this many at the start
    Py_ssize_t stride

# A block of an operand: element (i, j) is at data + rows.bytes[i] + columns.bytes[j].
cdef struct Matrix:
    char* data
    Offsets* rows
    Offsets* columns
    Encoding* encoding

# A block in the working type, cut into panels of `width` bytes of each row.
cdef struct Panels:
    char* data
    Py_ssize_t pitch   # from row to row
    Py_ssize_t width   # a power of two, from one vector up
    Py_ssize_t stride  # from panel to panel

# The ways to multiply. All but the first are for floats.
cdef enum:
    TILES
    LANES  # each column of c has an `a` of its own, and these lie side by side
    THIN   # the terms of each column of b lie side by side
    DOTS   # the same, and each column has an `a` of its own, of one such row
    DOT    # one such row and one such column
    METHODS

# c = a @ b, or c += a @ b, where c has dense rows. Tables hold offsets in bytes.
cdef struct Product:
    char* a
    Py_ssize_t* a_rows     # for DOTS, one for each column
    Py_ssize_t* a_columns
    Panels b
    Py_ssize_t* b_columns  # for THIN and DOTS, where b is not in panels
    Py_ssize_t* c_rows
    char* bias             # a row to add last, or NULL
    Py_ssize_t rows
    Py_ssize_t depth
    Py_ssize_t vectors     # in a row of b
    Py_ssize_t size        # its bytes
    Py_ssize_t c_size      # the same, or for scratch memory, those of the whole vectors
    bint fresh             # c holds nothing yet

ctypedef void (*convert_t)(
    void* values, char* items, Py_ssize_t count, Py_ssize_t stride, Encoding* encoding
) noexcept nogil

# Reads `rows` vectors of `columns` items each, and writes `columns` vectors of `rows` items.
ctypedef void (*transpose_t)(
    void* target, Py_ssize_t* target_rows, char* source, Py_ssize_t* source_rows,
    Py_ssize_t rows, Py_ssize_t columns,
) noexcept nogil

# Multiplies some rows from `top`, across all columns.
ctypedef void (*strip_t)(void* c, Product* product, Py_ssize_t top) noexcept nogil

ctypedef void (*add_t)(
    void* totals, Py_ssize_t* rows, Py_ssize_t count, Panels* terms, Py_ssize_t size
) noexcept nogil

# Moves blocks one way: from an operand to panels if it `gathers`, and else back.
cdef struct Mover:
    Py_ssize_t itemsize
    bint gathers
    convert_t convert
    transpose_t transpose

cdef struct Routines:
    Py_ssize_t itemsize
    Py_ssize_t lanes  # the items in a vector
    Py_ssize_t panel  # and in a row of a panel
    strip_t strips[METHODS][TALLEST + 1]  # by their rows; some are NULL
    add_t add
    void (*move)(Mover* mover, Panels* panels, Matrix* matrix) noexcept nogil
    Mover gatherer
    Mover scatterer
