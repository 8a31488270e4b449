// A memoized ALS sweep from exported kernels, with no Python in the process. Run `make && ./sweep`.
#include <math.h>
#include <stdio.h>

#include "tcomp_sweep.h"

enum { MODES = 3, RANK = 20, MOST_ENTRIES = 200000 };
static const int64_t SHAPE[MODES] = {70, 300, 1200};

static int64_t count, coordinates[MODES][MOST_ENTRIES];
static double values[MOST_ENTRIES], *factors[MODES];

static void require(tc_error error) {
    if (!error) return;
    fprintf(stderr, "sweep: %s\n", error);
    exit(1);
}

static double *new_matrix(int64_t rows) {
    double *matrix = (double *)calloc((size_t)rows * RANK, sizeof *matrix);
    require(matrix ? NULL : "out of memory");
    return matrix;
}

// Entries may come in any order, but no cell may come twice. Here the gaps between cells are random.
static void make_operands(void) {
    for (int64_t cell = 0; cell < SHAPE[0] * SHAPE[1] * SHAPE[2] && count < MOST_ENTRIES; cell += 1 + rand() % 300) {
        coordinates[0][count] = cell % SHAPE[0];
        coordinates[1][count] = cell / SHAPE[0] % SHAPE[1];
        coordinates[2][count] = cell / SHAPE[0] / SHAPE[1];
        values[count++] = rand() / (double)RAND_MAX;
    }
    for (int mode = 0; mode < MODES; mode++) {
        factors[mode] = new_matrix(SHAPE[mode]);
        for (int64_t at = 0; at < SHAPE[mode] * RANK; at++) factors[mode][at] = rand() / (double)RAND_MAX;
    }
}

// Compares one mode's product with a plain loop over the entries.
static void check(int mode, const double *product) {
    const int one = (mode + 1) % MODES, other = (mode + 2) % MODES;
    double *expected = new_matrix(SHAPE[mode]);
    for (int64_t entry = 0; entry < count; entry++)
        for (int r = 0; r < RANK; r++)
            expected[coordinates[mode][entry] * RANK + r] += values[entry] *
                                                             factors[one][coordinates[one][entry] * RANK + r] *
                                                             factors[other][coordinates[other][entry] * RANK + r];
    for (int64_t at = 0; at < SHAPE[mode] * RANK; at++)
        require(fabs(product[at] - expected[at]) <= 1e-12 * expected[at] ? NULL : "a product is wrong");
    free(expected);
    printf("mode %d agrees\n", mode);
}

// Stands in for the least-squares solve. It writes in place, so the program's in_ pointers stay as they are.
static void update(int mode, const double *product) {
    for (int64_t at = 0; at < SHAPE[mode] * RANK; at++) factors[mode][at] = fmod(product[at], 1);
}

int main(void) {
    static tcomp_sweep sweep;  // it must start as zeros
    make_operands();

    sweep.length_i = SHAPE[0];
    sweep.length_j = SHAPE[1];
    sweep.length_k = SHAPE[2];
    sweep.length_r = RANK;
    sweep.in_T.count = count;
    sweep.in_T.values = values;
    for (int mode = 0; mode < MODES; mode++) sweep.in_T.coordinates[mode] = coordinates[mode];
    sweep.in_A = factors[0];
    sweep.in_B = factors[1];
    sweep.in_C = factors[2];
    require(tcomp_sweep_prepare(&sweep));  // packs T, computes where each thread starts, and allocates

    for (int pass = 0; pass < 2; pass++) {
        require(tcomp_sweep_run1(&sweep));  // saves the sums over k
        check(0, sweep.out_MA);
        update(0, sweep.out_MA);

        require(tcomp_sweep_run2(&sweep));  // reads them in place of T's leaves
        check(1, sweep.out_MB);
        update(1, sweep.out_MB);

        require(tcomp_sweep_run3(&sweep));
        check(2, sweep.out_MC);
        update(2, sweep.out_MC);
    }

    tcomp_sweep_release(&sweep);
    for (int mode = 0; mode < MODES; mode++) free(factors[mode]);
    return 0;
}
