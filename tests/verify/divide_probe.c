/* A probe for ewdiv. Its db is the textbook -g*a/(b*b), in float, or in double with -DWIDE. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef WIDE
typedef double working;
#else
typedef float working;
#endif

typedef union {
    uint32_t bits;
    float value;
} number;

int main(void) {
    long count;
    if (scanf("%ld", &count) != 1 || count <= 0 || count % 64 || count > 1L << 24) return 2;
    number *rows = malloc(3 * count * sizeof *rows);
    if (!rows) return 1;
    for (long i = 0; i < 3 * count; i++)
        if (scanf("%" SCNu32, &rows[i].bits) != 1) return 3;

    /* A plain loop has no use for the shapes, and writes to no input. */
    for (int shape = 0; shape < 3; shape++)
        for (int repeat = 0; repeat < 2; repeat++)
            for (long i = 0; i < count; i++) {
                working a = rows[3 * i].value, b = rows[3 * i + 1].value, g = rows[3 * i + 2].value;
                number y = {.value = a / b}, da = {.value = g / b}, db = {.value = -g * a / (b * b)};
                printf("%d %d %ld %" PRIu32 " %" PRIu32 " %" PRIu32 " 1\n", shape, repeat, i,
                       y.bits, da.bits, db.bits);
            }
    free(rows);
    return 0;
}
