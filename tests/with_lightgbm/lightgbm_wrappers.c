// Runs a hook before each of the adapter's callbacks. It is C because their exceptions must pass through it.
static void (*hook)(void);
static void (*real_reduce_scatter)(char *, int, int, int *, int *, int, char *, int, void *);
static void (*real_allgather)(char *, int, int *, int *, int, char *, int);

void wrap(void *before, void *first, void *second) { hook = before, real_reduce_scatter = first, real_allgather = second; }

void reduce_scatter(char *in, int n, int size, int *starts, int *lengths, int blocks, char *out, int m, void *reducer) {
	hook();
	real_reduce_scatter(in, n, size, starts, lengths, blocks, out, m, reducer);
}

void allgather(char *in, int n, int *starts, int *lengths, int blocks, char *out, int m) {
	hook();
	real_allgather(in, n, starts, lengths, blocks, out, m);
}
