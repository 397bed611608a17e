cdef extern from "vectors.h" nogil:
    enum:
        VECTOR_BYTES "NNC_VECTOR_BYTES"
        PANEL_VECTORS "NNC_PANEL_VECTORS"

    ctypedef struct Floats "nnc_floats":
        pass
    ctypedef struct Doubles "nnc_doubles":
        pass
    ctypedef struct Integers "nnc_integers":
        pass

    size_t item_size "nnc_item_size"(void* vector)
    void load "nnc_load_vector"(void* vector, const char* source)
    void store "nnc_store_vector"(char* target, void* vector)
    void fill "nnc_fill"(void* vector, double value)
    void broadcast "nnc_broadcast"(void* vector, const char* source)
    void add_to "nnc_add_to"(void* total, void* term)
    void multiply_add "nnc_multiply_add"(void* total, void* first, void* second)
    void load_part "nnc_load_part"(void* vector, const char* source, size_t size)
    void store_part "nnc_store_part"(char* target, void* vector, size_t size)
    void zip_items "nnc_zip"(Integers* pair, Integers first, Integers second, size_t size)
