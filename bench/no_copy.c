// The limit for an allreduce of two ranks: both buffers lie in shared memory, and each rank adds one half of them in place.
// The library cannot do that, since users' arrays are not shared.
#include <stdatomic.h>

typedef struct {
	_Alignas(128) atomic_long count;
} counter;

static void meet(counter *counters, int rank) {
	long own = counters[rank].count + 1;
	atomic_store_explicit(&counters[rank].count, own, memory_order_release);
	while (atomic_load_explicit(&counters[!rank].count, memory_order_acquire) < own) {}
}

void allreduce(counter *counters, int rank, double *restrict first, double *restrict second, long length) {
	meet(counters, rank);
	for (long i = rank * length / 2; i < (rank + 1) * length / 2; i++) first[i] = second[i] = first[i] + second[i];
	meet(counters, rank);
}
